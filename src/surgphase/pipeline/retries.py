"""What a scan does about videos in trouble: keep what was known of them, and try them again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from surgphase.archive.copies import COPY
from surgphase.archive.identity import software
from surgphase.archive.inventory import Inventory
from surgphase.archive.operations import FOUND, Entry
from surgphase.cache.pictures import decoding_memo
from surgphase.config.sections import VideoSettings
from surgphase.core import workspace
from surgphase.core.timeline import Timeline
from surgphase.errors import Problem, UserError
from surgphase.pipeline.manifests import DECODED, MINISET, UNDECODABLE
from surgphase.video.recording import VideoError

AS_LAST_SEEN = "until it is mended or deleted, it counts as it was last seen, with its annotation."


def carry_over(
    entries: Sequence[Entry], found: Inventory, phases: Sequence[str]
) -> tuple[list[Entry], list[Problem]]:
    """Add the last scan's entries that are there but cannot be used. Also returns what to report.

    Their pictures are in the cache. So their labels stay, nothing is retrained without them, and a
    copy of a held-out one does not slip into training.
    """
    earlier: list[Entry] = []
    with suppress(FileNotFoundError, ValidationError):
        earlier = FOUND.read()
    troubled = {problem.file for problem in found.problems if COPY not in problem.problem}
    names = {entry.name for entry in entries}
    # A copy that the user has annotated or given a split has taken the original's place.
    moved = {e.operation.id for e in entries if e.operation.timeline or e.name in found.splits}
    carried = {
        entry.operation.id: _with_split(entry, found.splits.get(entry.name, "train"))
        for entry in earlier
        if entry.name not in names
        and entry.operation.id not in moved
        and any(part.as_posix() in troubled for part in entry.parts)
    }
    for entry in carried.values():
        if any(s.phase not in phases for s in (entry.operation.timeline or Timeline()).segments):
            raise UserError(
                f"`phases` has changed, and the annotation of {entry.name} cannot be read again "
                "while its video is unusable. Mend that video, or delete it."
            )
    copies = [
        Problem(entry.parts[0].as_posix(), f"{COPY} {original.name}.")
        for entry in entries
        if (original := carried.get(entry.operation.id))
    ]
    kept = [entry for entry in entries if entry.operation.id not in carried]
    notes = [Problem(entry.parts[0].as_posix(), AS_LAST_SEEN) for entry in carried.values()]
    return sorted([*kept, *carried.values()], key=lambda entry: entry.name), [*copies, *notes]


def _with_split(entry: Entry, split: str) -> Entry:
    return replace(entry, operation=replace(entry.operation, split=split))


def last_decoded(failed: Sequence[Entry], found: Sequence[Entry]) -> list[Entry]:
    """What had the names of those that have failed to decode, in the last run.

    Raises UserError if the teacher would lose a video that it has learnt from.
    """
    try:
        earlier, taught = DECODED.read(), {each.id for each in MINISET.read().train}
    except FileNotFoundError, ValidationError:
        return []
    bare, ids = {}, {entry.operation.id for entry in found}
    for entry in failed:
        operation = entry.operation
        if not operation.timeline:
            bare[entry.name] = operation.split
        elif operation.split == "train" and operation.id in taught:
            raise UserError(
                f"the teacher has learnt from {entry.name}, which now cannot be decoded: see "
                f"{workspace.PROBLEMS}. Mend it, or delete it to train without it."
            )
    return [
        _with_split(entry, bare[entry.name])
        for entry in earlier
        if entry.name in bare and entry.operation.id not in ids and not entry.operation.timeline
    ]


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
                    tries[entry.operation.id] = f"{memo.stamp} {software()} {memo.tries() + due}"
    return tries
