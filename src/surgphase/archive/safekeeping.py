"""What people wrote cannot be made again. It is tied to its recording, and copied for DVC to keep.

An annotation finds its video by name. A tie records the content that had this name when the two
were first seen together. Ties hold only hashes, one file each, so writers need no lock.
"""

import filecmp
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from surgphase.archive.identity import check_unchanged, content_id
from surgphase.archive.operations import FOUND, Video
from surgphase.core import workspace
from surgphase.core.files import atomic, remove_all_but, write_text
from surgphase.core.hashing import digest
from surgphase.core.timeline import Timeline
from surgphase.errors import Problem, UserError
from surgphase.labels.formats.registry import annotation_files
from surgphase.labels.formats.reviews import SUFFIX
from surgphase.labels.matching import fold_name
from surgphase.video.recording import VideoError

TIES = workspace.LEDGERS / "ties"
SNAPSHOT = workspace.WORK / "snapshot"
_TABLES = workspace.LISTING, workspace.HIDDEN, workspace.AUDIT, workspace.AUDIT_FRAMES


class _Tie(NamedTuple):
    content: str
    annotation: str  # Recognises it beside a video of that name in another folder


def _tie(name: str, video: str, timeline: Timeline | None) -> _Tie:
    starts = (f"{each.start:.1f}" for each in (timeline or Timeline()).stated)
    return _Tie(digest([video]), digest([fold_name(name).rpartition("/")[2], *starts]))


def _now(video: Video) -> _Tie:
    """Raises VideoError, also if the files have changed since `video` was made."""
    content = content_id(video.recording.parts)
    check_unchanged(video.recording.parts, video.stamp)
    return _tie(video.name, content, video.timeline)


def _path(name: str) -> Path:
    return TIES / digest([name])


def _ties() -> dict[Path, _Tie]:
    if TIES.exists():
        return {path: _Tie(*path.read_text().split()) for path in TIES.glob("[!.]*")}
    try:  # Version 0.1 kept none, but its last scan shows what belonged together.
        return {
            _path(each.name): _tie(each.name, each.operation.id, each.operation.timeline)
            for each in FOUND.read()
            if each.operation.timeline or (workspace.ANNOTATIONS / f"{each.name}{SUFFIX}").exists()
        }
    except FileNotFoundError, ValidationError:
        return {}


def _write(ties: Mapping[Path, _Tie]) -> None:
    earlier = _ties()
    for path, each in (earlier | dict(ties)).items():
        if each != earlier.get(path) or not path.exists():
            write_text(path, " ".join(each))
    TIES.mkdir(parents=True, exist_ok=True)


def _replaced(video: Video) -> Problem:
    return Problem(
        video.recording.parts[0].as_posix(),
        "it is not the recording that was there when it was annotated or reviewed. Put that one "
        f"back, or move its annotation and review out of {workspace.ANNOTATIONS.as_posix()}. If "
        f"they fit this one too, run `surgphase confirm {shlex.quote(video.name)}`.",
    )


def _tied(videos: Sequence[Video]) -> list[tuple[Video, _Tie | None]]:
    """Each annotated video, with its tie."""
    ties, present = _ties(), {_path(video.name) for video in videos}
    absent = {each.annotation: each for path, each in ties.items() if path not in present}
    return [
        (v, ties.get(_path(v.name)) or absent.get(_tie(v.name, "", v.timeline).annotation))
        for v in videos
        if v.timeline
    ]


def replaced(videos: Sequence[Video]) -> list[Problem]:
    """For each video whose annotation was first seen with other content."""
    problems = []
    for video, first in _tied(videos):
        with suppress(VideoError):  # Taking the inventory sets it aside.
            if first and first.content != _now(video).content:
                problems.append(_replaced(video))
    return problems


def renew_ties(
    videos: Sequence[Video], blocking: Sequence[Problem], problems: Sequence[Problem]
) -> None:
    """Tie the newly annotated videos, and end each tie whose annotation is gone for certain."""
    ties = {}
    for video, first in _tied(videos):
        with suppress(VideoError):
            now = _now(video)
            if not first or first.content == now.content:
                ties[_path(video.name)] = now
    _write(ties)
    strays = any(workspace.ANNOTATIONS in Path(each.file).parents for each in problems)
    annotated = {_path(video.name): bool(video.timeline) for video in videos}
    for path in [] if blocking else _ties():
        if not annotated.get(path, strays):
            path.unlink(missing_ok=True)


def tie(video: Video, *, confirmed: bool = False) -> None:
    """Before an annotation is written for it. Raises UserError if it has another recording's."""
    first = _ties().get(_path(video.name))
    try:
        now = _now(video)
    except VideoError:
        if first and not confirmed:
            return
        raise UserError(f"{video.name} has changed since it was opened. Open it again.") from None
    if first and first.content != now.content and video.timeline and not confirmed:
        raise UserError(str(_replaced(video)))
    _write({_path(video.name): now})


def take_snapshot() -> None:
    """Each file under its own path. Media and documents among the annotations stay out."""
    files = [*annotation_files(workspace.ANNOTATIONS), *_TABLES, *TIES.glob("[!.]*")]
    copies = {SNAPSHOT / file: file for file in files if file.is_file()}
    SNAPSHOT.mkdir(parents=True, exist_ok=True)
    remove_all_but(SNAPSHOT, copies)
    for copy, file in copies.items():
        with suppress(PermissionError, FileNotFoundError):  # Reading it says what is wrong.
            if not (copy.exists() and filecmp.cmp(file, copy, shallow=False)):
                with atomic(copy) as partial:
                    shutil.copyfile(file, partial)
    if not copies:  # DVC warns of an empty folder.
        write_text(SNAPSHOT / "none.txt", "There are no annotations.\n")


def is_snapshot(files: Iterable[str]) -> bool:
    """Whether these are the files of one, since DVC's listing of a folder does not name it."""
    kept = (workspace.ANNOTATIONS, *_TABLES, TIES)
    return all(any(map(Path(file).is_relative_to, kept)) for file in files)
