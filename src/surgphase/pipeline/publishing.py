"""Results that people open, and `outputs/problems.csv`. An edited file is never overwritten."""

import itertools
import json
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

from surgphase.archive.operations import FOUND, Entry
from surgphase.core import workspace
from surgphase.core.files import atomic, remove_all_but, write_text
from surgphase.core.hashing import digest
from surgphase.core.tables import csv_text
from surgphase.errors import Problem
from surgphase.pipeline.manifests import SCAN_PROBLEMS, UNDECODABLE, UNFAMILIAR

EDITED = (
    "was edited by hand and set aside when the pipeline wrote that result again. To learn from a "
    f"correction, put it in {workspace.ANNOTATIONS.as_posix()}. Delete this file when done."
)
SET_ASIDE = (
    "So its labels have confidence 0, and no model learns from it. If it does show this "
    "procedure, annotate it, or a part of it."
)


def publish(folder: Path, texts: Mapping[str, str | bytes]) -> list[str]:
    """Make `folder` hold these files, by relative name, and return the edited ones set aside."""
    ledger, ours = _ledger(folder)
    wanted = {name: digest([text]) for name, text in texts.items()}
    present = _present(folder)
    # Old and new alike count as ours until the end, in case the run is killed on the way.
    ours |= {digest(each) for each in wanted.items()}
    write_text(ledger, json.dumps(sorted(ours)))

    folder.mkdir(parents=True, exist_ok=True)
    edited = [each[0] for each in present.items() if digest(each) not in ours]
    for name in edited:
        _set_aside(folder / name)
    for name, text in texts.items():
        if present.get(name) != wanted[name]:
            with atomic(folder / name) as partial:
                partial.write_bytes(text.encode() if isinstance(text, str) else text)
    _prune(folder, texts)  # Stale files go last.
    write_text(ledger, json.dumps(sorted(digest(each) for each in wanted.items())))
    if edited and SCAN_PROBLEMS.path.exists():  # A study needs no scan.
        report_problems()
    return edited


def publish_file(path: Path, text: str) -> None:
    """The same for a result that has no folder of its own."""
    ledger, ours = _ledger(path)
    ours.add(wanted := digest([text]))
    write_text(ledger, json.dumps(sorted(ours)))
    if path.exists() and digest([path.read_bytes()]) not in ours:
        _set_aside(path)
        report_problems()
    write_text(path, text)
    write_text(ledger, json.dumps([wanted]))


def withdraw(folder: Path, names: Container[str]) -> None:
    """Remove these files, unless someone has edited them."""
    _, ours = _ledger(folder)
    kept = (
        each[0]
        for each in _present(folder).items()
        if each[0] not in names or digest(each) not in ours
    )
    _prune(folder, kept)


def withdraw_file(path: Path) -> None:
    """The same for what `publish_file` wrote."""
    if digest([path.read_bytes()]) in _ledger(path)[1]:
        path.unlink()


def _ledger(folder: Path) -> tuple[Path, set[str]]:
    """Where it is, and the hash of each name and text that was written to `folder`."""
    path = workspace.LEDGERS / f"{folder.name}.json"
    return path, set(json.loads(path.read_bytes()) if path.exists() else [])


def _present(folder: Path) -> dict[str, str]:
    return {
        path.relative_to(folder).as_posix(): digest([path.read_bytes()])
        for path in folder.rglob("*")
        if path.is_file() and not path.name.startswith((".", "~$"))
    }


def _prune(folder: Path, kept: Iterable[str]) -> None:
    """Other programs' hidden files, such as an open spreadsheet's lock, are not ours to remove."""
    theirs = {path for pattern in (".*", "~$*") for path in folder.rglob(pattern)}
    theirs -= set(folder.rglob(".*.partial"))
    remove_all_but(folder, theirs | {folder / name for name in kept})


def _set_aside(path: Path) -> None:
    home = workspace.EDITED / path.relative_to(workspace.OUTPUTS)
    spares = (home.with_stem(f"{home.stem} ({n})") for n in itertools.count(2))
    home.parent.mkdir(parents=True, exist_ok=True)
    path.rename(next(each for each in itertools.chain([home], spares) if not each.exists()))


def report_problems() -> list[Problem]:
    """Write what is wrong now."""
    problems = SCAN_PROBLEMS.read()
    if UNDECODABLE.path.exists():
        present = {(entry.parts, entry.operation.id): entry for entry in FOUND.read()}
        problems += [p for e, p in UNDECODABLE.read() if (e.parts, e.operation.id) in present]
        if UNFAMILIAR.path.exists():
            bare = {key for key, entry in present.items() if not entry.operation.timeline}
            problems += [p for e, p in UNFAMILIAR.read() if (e.parts, e.operation.id) in bare]
    problems += [Problem(p.as_posix(), EDITED) for p in workspace.EDITED.rglob("*") if p.is_file()]
    rows = [[problem.file, problem.problem] for problem in sorted(problems)]
    write_text(workspace.PROBLEMS, csv_text(["file", "problem"], rows))
    return problems


def report_unfamiliar(videos: Sequence[tuple[Entry, str]]) -> None:
    """List these videos, each with the way in which it is unlike the annotated ones."""
    rows = sorted([entry.name, reason] for entry, reason in videos)
    write_text(workspace.UNFAMILIAR, csv_text(["video", "reason"], rows))
    UNFAMILIAR.write([(e, Problem(e.parts[0].as_posix(), f"{r}. {SET_ASIDE}")) for e, r in videos])
    report_problems()
