"""What people have said of a video, and how an edit changes it. Only its review is written.

An edit states what it expects to replace, stretch by stretch. So two people's edits to different
stretches both stand, one that is sent twice counts once, and none replaces what its author has
not seen.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise, zip_longest
from pathlib import Path

from surgphase.archive.operations import Video
from surgphase.config.params import Params
from surgphase.core.tables import FileError
from surgphase.core.timeline import NO_OPERATION, Segment, Timeline, during, joined, pieces
from surgphase.errors import UserError
from surgphase.labels.draft import AnnotationError
from surgphase.labels.formats.reviews import Signed
from surgphase.labels.vocabulary import Vocabulary
from surgphase.review.storing import (
    VERSION_NAME,
    history_folder,
    read_review,
    review_duration,
    review_file,
    review_lock,
    write_review,
)

LATEST, LASTING = 10, timedelta(minutes=2)  # Which earlier versions are offered


@dataclass(frozen=True)
class Change(Segment):
    """Its `phase` is empty to take a mark away."""

    was: str = ""  # The phase that its author saw a person give this stretch, if any
    signed: tuple[str, str] | None = None  # Who and when, if it brings an earlier mark back


@dataclass(frozen=True)
class Version:
    until: datetime
    marks: list[Signed]


class Conflict(Exception):
    """Someone else has changed a stretch since the author of an edit saw it."""


def annotation(video: Video, params: Params, version: Path | None = None) -> Timeline:
    """As the next run will read it, or with an earlier review. Raises UserError."""
    adds, overrules = _review(video, params, version)
    layers = pieces(overrules.stated, adds.stated, _beneath(video))
    return joined(
        during(said[0], at) for at, (a, b, c) in layers if (said := a or _both(b, c) or c)
    )


def _both(added: list[Segment], beneath: list[Segment]) -> list[Segment]:
    """Where a review only repeats the annotation, the annotation's own row counts."""
    return beneath if _phase(added) == _phase(beneath) else added


def shown(video: Video, segments: Sequence[Segment]) -> list[Segment]:
    """Reviewed labels began as guesses, and a test video shows none."""
    return [each for each in segments if not video.blind or each.source == "manual"]


def signed_marks(video: Video, params: Params, version: Path | None = None) -> list[Signed]:
    stated = shown(video, annotation(video, params, version).stated)
    return [Signed(**vars(each)) for each in stated]


def versions(video: Video, params: Params) -> list[Version]:
    """The latest first. Each edit leaves one, so of the older ones only those that lasted."""
    files = {}
    for path in history_folder(video).glob("*.csv"):
        with suppress(ValueError):
            files[datetime.strptime(path.name, VERSION_NAME).replace(tzinfo=UTC)] = path
    times, found = sorted(files, reverse=True), []
    for place, (until, since) in enumerate(zip_longest(times, times[1:])):
        if place < LATEST or since is None or until - since > LASTING:
            with suppress(UserError):  # It has a phase that has gone since.
                found.append(Version(until, signed_marks(video, params, files[until])))
    return found


def renamed(phase: str, params: Params) -> str:
    """Its name today. An edit that waited, or one that is undone, may be older than a renaming."""
    if phase in params.phases:
        return phase
    return Vocabulary(params.phases, params.labels).meaning(phase) or phase


def check(segments: Sequence[Segment], video: Video, params: Params) -> None:
    """Raises UserError unless they are in order, within the video, and name today's phases."""
    edges = [0, *(time for s in segments for time in (s.start, s.end)), review_duration(video)]
    if not all(a <= b for a, b in pairwise(edges)) or any(s.start == s.end for s in segments):
        raise UserError(f"its times are out of order, or lie outside {video.name}.")
    for each in segments:
        if each.phase not in ("", NO_OPERATION, *params.phases):
            raise UserError(f"{each.phase} is no longer among the phases.")
        if each.source not in ("manual", "reviewed"):
            raise UserError("a model's guess cannot be stored as a label.")


def save(video: Video, params: Params, changes: Sequence[Change], who: str) -> None:
    """All of the changes or none. Raises Conflict, UserError or OSError."""
    changes = tuple(
        replace(each, phase=renamed(each.phase, params), was=renamed(each.was, params))
        for each in changes
    )
    check(changes, video, params)
    when = datetime.now().astimezone().isoformat(timespec="seconds")
    with review_lock():
        before = _review(video, params)
        layers = _beneath(video), *(each.stated for each in before), changes
        adds: list[Segment] = []
        overrules: list[Segment] = []
        unseen = altered = False
        for at, (beneath, add, overrule, change) in pieces(*layers):
            now = _phase(shown(video, overrule or _both(add, beneath) or beneath))
            new = change[0] if change else None
            unseen |= isinstance(new, Change) and new.was != now
            if isinstance(new, Change) and new.phase != now:
                altered = True
                needed = new.phase not in ("", _phase(shown(video, beneath)))
                mark = Signed(*at, new.phase, 1, new.source, *(new.signed or (who, when)))
                row: list[Segment] = [mark] * needed
                add, overrule = ([], row) if beneath else (row, [])
            adds += [during(each, at) for each in add]
            overrules += [during(each, at) for each in overrule]
        if unseen and altered:
            raise Conflict
        if (after := (_readable(adds, video), _readable(overrules, video))) != before:
            write_review(video, *after)


def _readable(rows: list[Segment], video: Video) -> Timeline:
    """A row that is empty once it is read would stop the next run."""
    end = video.facts.duration
    return Timeline.of(s for s in joined(rows).stated if min(s.end, end) - s.start > 1e-6)


def original(video: Video) -> list[Segment]:
    """What shows again when a mark is taken away: the rows of the user's own files."""
    return shown(video, _beneath(video))


def _review(video: Video, params: Params, version: Path | None = None) -> tuple[Timeline, Timeline]:
    try:
        return read_review(video, params, version)
    except AnnotationError as error:
        raise FileError(review_file(video), str(error)) from None


def _beneath(video: Video) -> list[Segment]:
    rows = video.beneath.stated if video.beneath else []
    return [
        replace(row, end=review_duration(video)) if row.end >= video.facts.duration else row
        for row in rows
    ]


def _phase(covering: Sequence[Segment]) -> str:
    return covering[0].phase if covering else ""
