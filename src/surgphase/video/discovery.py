"""Finding the recordings below a folder."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from surgphase.errors import Problem, UserError
from surgphase.video.decode import dicom
from surgphase.video.recording import DICOM_SUFFIXES, MAX_NAME, SUFFIXES, Recording, numbered_series

# What file systems and file servers hide from their own users.
_SYSTEM = {"$recycle.bin", "system volume information", "lost+found", "@eadir", "#recycle"}
_SYSTEM |= {"#snapshot", "__macosx"}


def find_recordings(root: Path) -> tuple[list[Recording], list[Problem]]:
    """One recording a file or folder of frames, named by its path below `root`."""
    _check_link(root)
    if not root.is_dir():
        raise UserError(f"there is no folder {root}. Make it, or link it to your recordings.")
    named = defaultdict(list)
    try:
        for path, stem in _walk(root, frozenset()):
            named[stem.relative_to(root).as_posix()].append(path)
    except OSError as error:
        raise UserError(
            f"{error.filename} cannot be read: {error.strerror}. Mend it or move it out of {root}."
        ) from None

    recordings, problems = [], []
    for name, paths in sorted(named.items()):
        if fault := _fault(name, paths):
            problems += [Problem(_printable(str(path)), _printable(fault)) for path in paths]
        else:
            recordings.append(Recording(name, (paths[0],)))
    return recordings, problems


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[tuple[Path, Path]]:
    """Each recording's path, with and without its extension."""
    real = folder.resolve()
    if real in above:
        return
    files = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _SYSTEM:
            continue
        _check_link(path)
        if path.is_dir():
            yield from _walk(path, above | {real})
        elif path.is_file():
            files.append(path)
    videos = [path for path in files if _is_video(path)]
    for path in videos:
        yield path, path.with_suffix("") if path.suffix.lower() in SUFFIXES else path
    # Pictures beside a video are its snapshots.
    if not videos and numbered_series(files):
        yield folder, folder


def _is_video(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in DICOM_SUFFIXES:
        return not dicom.is_still(path)
    if not suffix or suffix[1:].isdigit():  # DICOM archives write IM0001, or a dotted number.
        return os.access(path, os.R_OK) and dicom.is_dicom(path) and not dicom.is_still(path)
    return suffix in SUFFIXES


def _check_link(path: Path) -> None:
    """A share that is not mounted leaves nothing at its mount point, or an empty folder."""
    if path.is_symlink() and (not path.exists() or (path.is_dir() and not any(path.iterdir()))):
        raise UserError(
            f"{path} is a link to {path.readlink()}, where there is nothing. "
            "Mount the share, or remove the link."
        )


def _fault(name: str, paths: list[Path]) -> str | None:
    if len(paths) > 1:
        files = " and ".join(path.name for path in paths)
        return f"{files} would share the name {name}. Rename or remove all but one."
    if name == ".":
        return "holds numbered frames itself. Put each operation's frames in a folder of their own."
    if name != _printable(name):
        return "has a name that is not valid Unicode. Rename it."
    if any(len(step.encode()) > MAX_NAME for step in name.split("/")):
        return f"has a name of over {MAX_NAME} bytes, too long for its results' files. Shorten it."
    return None


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()
