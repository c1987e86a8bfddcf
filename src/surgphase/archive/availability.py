"""Inputs that are not all there: on a share that is not mounted, or still being copied."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import psutil

from surgphase.archive import identity
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.errors import Problem, UserError
from surgphase.video.recording import Recording, VideoError

_SEEN = workspace.LEDGERS / "mounts.json"


VARIABLE = "SURGPHASE_SETTLED"  # Names a JSON file of paths and their stamps.
GROWING = "it is still being copied. It will be labelled once it has stopped changing."


def check_mounts(parts: Iterable[Path]) -> None:
    """Refuse a folder that was a mount point when it held inputs, and is neither now."""
    if not (seen := _read()):
        return
    for folder in sorted(seen - _folders(parts) - _mounted(seen)):
        if folder.exists():
            raise UserError(
                f"{folder} was a mounted share, and now holds no video or annotation. Mount it, "
                "or remove the folder if they are gone for good. Earlier results stay."
            )


def note_mounts(parts: Iterable[Path]) -> None:
    seen, folders = _read(), _folders(parts)
    now = _mounted(folders) | {folder for folder in seen - folders if folder.exists()}
    if now != seen:
        write_text(_SEEN, json.dumps(sorted(map(str, now))))


def _read() -> set[Path]:
    return set(map(Path, json.loads(_SEEN.read_bytes()))) if _SEEN.exists() else set()


def _folders(parts: Iterable[Path]) -> set[Path]:
    """The parts and all that they lie in, since a folder of frames can be a share itself."""
    return {each for part in parts for each in (part, *part.parents)} - {Path()}


def _mounted(folders: Iterable[Path]) -> set[Path]:
    points = {Path(each.mountpoint) for each in psutil.disk_partitions(all=True)}
    return {folder for folder in folders if folder.is_dir() and folder.resolve() in points}


def stamp(part: Path) -> str:
    """Changes with every write to a file or a folder of frames, even one that keeps the size."""
    try:
        return identity.stamp([part])
    except VideoError:
        return "unreadable"


def only_settled(
    found: list[Recording], problems: list[Problem]
) -> tuple[list[Recording], list[Problem]]:
    """Set aside what has come or changed since the intake made its list, if it made one."""
    if VARIABLE not in os.environ:
        return found, problems
    settled = json.loads(Path(os.environ[VARIABLE]).read_bytes())
    paths = [each.parts[0] for each in found]
    growing = {path for path in paths if settled.get(str(path)) != stamp(path)}
    return (
        [each for each in found if each.parts[0] not in growing],
        problems + [Problem(path.as_posix(), GROWING, passing=True) for path in sorted(growing)],
    )
