"""What a scan does about videos in trouble: keep what was known of them, and try them again."""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from surgphase.archive.operations import FOUND, Entry
from surgphase.cache.pictures import decoding_memo
from surgphase.config.sections import VideoSettings
from surgphase.errors import Problem
from surgphase.pipeline.manifests import UNDECODABLE
from surgphase.video.recording import VideoError


def carry_over(
    entries: Sequence[Entry], problems: Sequence[Problem]
) -> tuple[list[Entry], list[Problem]]:
    """Add the last scan's entries whose trouble may pass. Also returns their copies' problems.

    Their pictures are in the cache. So their labels stay, nothing is retrained without them, and a
    copy of a held-out one does not slip into training.
    """
    earlier: list[Entry] = []
    with suppress(FileNotFoundError, ValidationError):
        earlier = FOUND.read()
    troubled = {problem.file for problem in problems if problem.passing}
    names = {entry.name for entry in entries}
    carried = {
        entry.operation.id: entry
        for entry in earlier
        if entry.name not in names and any(part.as_posix() in troubled for part in entry.parts)
    }
    copies = [
        Problem(entry.parts[0].as_posix(), f"it is an exact copy of {original.name}.")
        for entry in entries
        if (original := carried.get(entry.operation.id))
    ]
    kept = [entry for entry in entries if entry.operation.id not in carried]
    return sorted([*kept, *carried.values()], key=lambda entry: entry.name), copies


def retries(entries: Sequence[Entry], settings: VideoSettings) -> dict[str, str]:
    """Which try each failed video is at, by content id. When it changes, DVC reruns `frames`."""
    failed = {e.operation.id for e, _ in UNDECODABLE.read()} if UNDECODABLE.path.exists() else ()
    tries = {}
    for entry in entries:
        if entry.operation.id in failed:
            with suppress(VideoError):
                memo = decoding_memo(entry, settings)
                due = memo.standing_failure() is None
                if due or memo.tries() > 1:
                    tries[entry.operation.id] = f"{memo.stamp} {memo.tries() + due}"
    return tries
