"""Results that people open, and `outputs/problems.csv`. An edited file is never overwritten.

`dvc exp run` checks a stage's outputs out by force, so no stage owns what people open. It owns a
master in `work/results/`, and `outputs/` holds a copy. `outputs.dvc` gives each copy its master's
hash, which makes it data: it follows `dvc checkout` and `dvc pull`, and an experiment leaves it be.
"""

import hashlib
import json
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from ruamel.yaml import YAML

from surgphase.archive.operations import FOUND, Entry
from surgphase.core import workspace
from surgphase.core.files import atomic, first_free, remove_all_but, write_text
from surgphase.core.hashing import digest
from surgphase.core.manifest import Manifest
from surgphase.core.tables import csv_text
from surgphase.errors import Problem
from surgphase.pipeline.manifests import DISAGREEING, SCAN_PROBLEMS, UNDECODABLE, UNFAMILIAR

EDITED = (
    "was edited by hand and set aside when the pipeline wrote that result again. To learn from a "
    f"correction, put it in {workspace.ANNOTATIONS.as_posix()}. Delete this file when done."
)
SET_ASIDE = (
    "So its labels have confidence 0, and no model learns from it. If it does show this "
    "procedure, annotate it, or a part of it."
)
_LOCK = Path("dvc.lock")

Files = Mapping[str, bytes]  # By their names below a folder. A lone file's name is "".


def publish(folder: Path, contents: Mapping[str, str | bytes]) -> None:
    """Make a result in `outputs/` hold these files. List its master as a stage's out."""
    files = _encoded(contents)
    _write(_master(folder), files)
    edited = deliver(folder, files)
    _write_pointers()
    if edited:
        report_problems()


def publish_file(path: Path, content: str | bytes) -> None:
    publish(path, {"": content})


def _master(result: Path) -> Path:
    return workspace.RESULTS / result.name


def deliver(result: Path, contents: Mapping[str, str | bytes]) -> list[str]:
    """Write a result that DVC need not know of. Returns the edited files that were set aside."""
    files = _encoded(contents)
    ours = _record(result, files)
    edited = [name for name, data in _read(result).items() if _mark(name, data) not in ours]
    for name in edited:
        _set_aside(result / name)
    _write(result, files)
    return edited


def restore_results() -> None:
    """Make every published result equal its master again."""
    _adopt_unedited()
    for path in _masters():
        deliver(workspace.OUTPUTS / path.name, _read(path))
    _write_pointers()


def withdraw(result: Path, names: Container[str] = ("",)) -> None:
    """Remove these files and their masters, but for a copy that someone has edited."""
    _adopt_unedited()
    ours = _record(result, masters := _read(_master(result)))
    copies = _read(result)
    _prune(
        result, {n for n, data in copies.items() if n not in names or _mark(n, data) not in ours}
    )
    _prune(_master(result), {name for name in masters if name not in names})
    _write_pointers()


def _encoded(contents: Mapping[str, str | bytes]) -> Files:
    return {name: c.encode() if isinstance(c, str) else c for name, c in contents.items()}


def _read(path: Path) -> Files:
    if path.is_file():
        return {"": path.read_bytes()}
    files = (each for each in path.rglob("*") if each.is_file() and not _is_foreign(each))
    return {each.relative_to(path).as_posix(): each.read_bytes() for each in files}


def _is_foreign(path: Path) -> bool:
    """Other programs' files, such as an open spreadsheet's lock, are not ours to move."""
    return path.name.startswith((".", "~$")) or path.name == "Thumbs.db"


def _write(path: Path, files: Files) -> None:
    """Unchanged files are left alone, and stale ones go last."""
    present = _read(path)
    for name, data in files.items():
        if present.get(name) != data:
            with atomic(path / name) as partial:
                partial.write_bytes(data)
    if not files:
        path.mkdir(parents=True, exist_ok=True)
    _prune(path, set(files))


def _prune(path: Path, kept: set[str]) -> None:
    if path.is_dir():
        foreign = {
            each for each in path.rglob("*") if _is_foreign(each) and each.suffix != ".partial"
        }
        remove_all_but(path, foreign | {path / name for name in kept})
    elif not kept:
        path.unlink(missing_ok=True)


def _record(result: Path, files: Files) -> set[str]:
    """Add to the ledger of all that was ever written there, which a checkout may bring back."""
    ledger = Manifest(workspace.LEDGERS / f"{result.name}.json", list[str])
    before = set(ledger.read() if ledger.path.exists() else [])
    if (ours := before | {_mark(*each) for each in files.items()}) != before:
        ledger.write(sorted(ours))
    return ours


def _mark(name: str, data: bytes) -> str:
    return digest([name, digest([data])])


def _set_aside(path: Path) -> None:
    home = workspace.EDITED / path.relative_to(workspace.OUTPUTS)
    home.parent.mkdir(parents=True, exist_ok=True)
    path.rename(first_free(home, "{stem} ({n}){suffix}", 2))


def _adopt_unedited() -> None:
    """In a workspace of version 0.1 the stages own the results, and some have no ledger."""
    if workspace.RESULTS.exists() or not _LOCK.exists():
        return
    for stage in YAML(typ="safe").load(_LOCK).get("stages", {}).values():
        for out in stage.get("outs", []):
            path = Path(out["path"])
            if path.parent == workspace.OUTPUTS and out.get("md5") == _md5(files := _read(path)):
                _record(path, files)


def _masters() -> list[Path]:
    return sorted(workspace.RESULTS.glob("[!.]*"))


def _write_pointers() -> None:
    """As DVC writes the file. Its own `commit` would cost each stage a second or two."""
    entries = []
    for path in _masters():
        files = _read(path)
        count = "" if path.is_file() else f"  nfiles: {len(files)}\n"
        entries.append(
            f"- md5: {_md5(files)}\n  size: {sum(map(len, files.values()))}\n{count}"
            f"  hash: md5\n  path: {(workspace.OUTPUTS / path.name).as_posix()}\n"
        )
    if entries:
        write_text(workspace.POINTERS, "outs:\n" + "".join(entries))


def _md5(files: Files) -> str:
    """DVC's hash of a file, or of a folder."""
    if "" in files:
        return hashlib.md5(files[""], usedforsecurity=False).hexdigest()
    listing = [{"md5": _md5({"": files[name]}), "relpath": name} for name in sorted(files)]
    return _md5({"": json.dumps(listing).encode()}) + ".dir"


def report_problems() -> list[Problem]:
    """Write what is wrong now."""
    problems = SCAN_PROBLEMS.read()
    if UNDECODABLE.path.exists():
        present = {(entry.parts, entry.operation.id): entry for entry in FOUND.read()}
        problems += [p for e, p in UNDECODABLE.read() if (e.parts, e.operation.id) in present]
        if UNFAMILIAR.path.exists():
            bare = {key for key, entry in present.items() if not entry.operation.timeline}
            problems += [p for e, p in UNFAMILIAR.read() if (e.parts, e.operation.id) in bare]
        if DISAGREEING.path.exists():
            unchanged = {(entry.parts, entry.operation.timeline) for entry in present.values()}
            problems += [
                p for e, p in DISAGREEING.read() if (e.parts, e.operation.timeline) in unchanged
            ]
    problems += [Problem(p.as_posix(), EDITED) for p in workspace.EDITED.rglob("*") if p.is_file()]
    rows = [[problem.file, problem.problem] for problem in sorted(problems)]
    write_text(workspace.PROBLEMS, csv_text(["file", "problem"], rows))
    return problems


def report_unfamiliar(videos: Sequence[tuple[Entry, str]]) -> None:
    """List these videos, each with the way in which it is unlike the annotated ones."""
    rows = sorted([entry.name, reason] for entry, reason in videos)
    publish_file(workspace.UNFAMILIAR, csv_text(["video", "reason"], rows))
    UNFAMILIAR.write([(e, Problem(e.parts[0].as_posix(), f"{r}. {SET_ASIDE}")) for e, r in videos])
    report_problems()
