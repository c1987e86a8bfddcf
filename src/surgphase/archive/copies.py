"""Footage that is in the archive twice. It must not count double, or on both sides of a split."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from pathlib import Path

from surgphase.archive.identity import files_of, part_ids, size_of
from surgphase.archive.operations import Video
from surgphase.core import workspace
from surgphase.errors import Problem
from surgphase.video.recording import VideoError, blame

GLANCE_BYTES = 16_384
COPY = "it is an exact copy of"


def drop_copies(
    videos: Sequence[Video], stated: Container[str], known: Container[Path]
) -> tuple[list[Video], list[Problem], list[Problem]]:
    """The videos to keep, then the blocking problems, then the others.

    `stated` holds the names whose split was written down, and is not just the default. `known`
    holds the files that earlier runs have used.
    """
    parts = [part for video in videos for part in video.recording.parts]
    # Recorders cut files at a fixed size, so a glance spares hashing many that differ.
    errors: dict[Path, VideoError] = {}
    answers = part_ids(_alike(_alike(parts, size_of, errors), _glance, errors))
    errors |= {part: each for part, each in answers.items() if isinstance(each, VideoError)}
    ids = {part: each for part, each in answers.items() if isinstance(each, str)}
    # What cannot be read could be a copy.
    videos = [video for video in videos if errors.keys().isdisjoint(video.recording.parts)]

    def footage(video: Video) -> list[str | Path]:
        return [ids.get(part, part) for part in video.recording.parts]

    def preference(video: Video) -> tuple[bool, int, bool, bool, bool, int, str]:
        # A copy's name tends to be the longer: "case1 (2)", "backup/case1".
        name, count = video.name, len(video.recording.parts)
        lacks = video.timeline is None, name not in stated, video.recording.parts[0] not in known
        return video.split == "train", -count, *lacks, len(name), name

    owners: dict[str | Path, tuple[Video, Path]] = {}
    dropped = set()
    blocking: list[Problem] = []
    problems = [Problem(part.as_posix(), e.reason, e.passing) for part, e in errors.items()]
    for video in sorted(videos, key=preference):
        own: dict[str | Path, tuple[Video, Path]] = {}
        for content, part in zip(footage(video), video.recording.parts, strict=True):
            if found := owners.get(content) or own.get(content):
                kept, original = found
                whole = footage(video) == footage(kept)
                conflict = _conflict(video, kept, whole, video.name in stated)
                text = f"{COPY} {original.as_posix()}"
                if conflict:
                    blocking.append(Problem(part.as_posix(), f"{text}, {conflict}"))
                else:
                    problems.append(Problem(part.as_posix(), f"{text}, which is used instead."))
                dropped.add(video.name)
                break
            own[content] = video, part
        else:
            owners |= own
    return [video for video in videos if video.name not in dropped], blocking, problems


def _conflict(copy: Video, kept: Video, whole: bool, stated: bool) -> str | None:
    """Why `copy` cannot simply be set aside in favour of `kept`."""
    listing = workspace.LISTING.as_posix()
    if copy is kept:
        return f"and both are parts of the operation {copy.name}. Take one out of it in {listing}."
    if not whole and len(copy.recording.parts) > 1:
        return f"so {copy.name} and {kept.name} share footage. Mend their parts in {listing}."
    if copy.split != kept.split and (stated or copy.timeline is not None):
        return (
            f"but this one is {copy.split} and that one is {kept.split}. "
            f"Remove one of them, or give both the same split in {listing}."
        )
    if copy.timeline is not None and not (whole and copy.timeline == kept.timeline):
        return "but their annotations differ. Remove one of them, with its annotation."
    return None


def _alike(
    parts: Iterable[Path], key: Callable[[Path], Hashable], errors: dict[Path, VideoError]
) -> list[Path]:
    """The parts whose key is also another's. Those that cannot be read are added to `errors`."""
    groups = defaultdict(list)
    for part in parts:
        try:
            groups[key(part)].append(part)
        except VideoError as error:
            errors[part] = error
    return [part for group in groups.values() if len(group) > 1 for part in group]


def _glance(part: Path) -> int | None:
    with blame(part):
        for _, file in files_of(part)[:1]:
            with file.open("rb") as stream:
                stream.seek(file.stat().st_size // 2)
                return hash(stream.read(GLANCE_BYTES))
    return None
