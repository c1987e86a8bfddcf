"""What a file says about one video, and how those marks become a timeline."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from surgphase.core.timeline import NO_OPERATION, Segment, Source, Timeline, clock
from surgphase.errors import UserError

# How the times were written. A "number" had no unit beside it, and a "clock" is `[hh:]mm:ss`.
# Until its rate is known, a timecode is whole seconds and a thousandth for each frame.
Unit = Literal["seconds", "milliseconds", "number", "clock", "frames", "timecode", "drop-frame"]

MAX_REASONS = 10
SLIP = 0.05  # Seconds by which neighbours may always overlap, or one frame if that is longer.
MAX_OVERLAP = 1.0  # And by which they may if that is less than half of each. The later one wins.


class AnnotationError(UserError):
    """Why an annotation cannot be used: for each fault its place, its cause and the fix."""

    def __init__(self, *reasons: str) -> None:
        more = len(reasons) - MAX_REASONS
        self.reasons = (
            reasons if more <= 1 else (*reasons[:MAX_REASONS], f"and {more} more faults.")
        )
        super().__init__(" ".join(self.reasons))


class Mark(NamedTuple):
    """A label over `[start, end)`, in seconds or in frames from 0."""

    start: float
    end: float | None
    """None holds until the next mark, or the end of the video."""
    label: str
    """Empty for time that is expressly left unlabelled."""
    place: str
    """Where a person finds it in the file, such as `line 3`."""
    track: str = ""
    source: Source | None = None
    ignored: bool = False
    """Whether its label is in `labels.ignore`: there is no operation, unless a phase says so."""


class Rival(NamedTuple):
    """Another way to read some cells, which only too short a video rules out."""

    shortest: float
    """The seconds of video that it needs."""
    reason: str


@dataclass(frozen=True)
class Draft:
    marks: list[Mark]
    unit: Unit = "seconds"
    names: tuple[str, ...] = ()
    """What the file's content calls the video."""
    mentions: frozenset[str] = frozenset()
    """The other text in a table with no `video` column. It may name videos all the same."""
    parts: tuple[str, ...] = ()
    """The videos that were played one after another, if the times run across several."""
    length: float | None = None
    """The video's length according to the file, in the unit of the marks."""
    step: float = 0
    """The distance between rows, in a table with a row for each frame."""
    origin: int = 0
    """The number that the file gives frame 0."""
    rivals: tuple[Rival, ...] = ()
    maybe_frames: bool = False
    """Whether its starts and ends are whole numbers under no title."""
    maybe_ends: bool = False
    """Whether nothing shows that its single times are starts: no title, and no time 0."""
    frame_rate: float | None = None
    """The rate that the file states."""
    usual_rate: float | None = None
    """The rate that files of this format have unless someone chose another."""
    first_number: int | None = None
    """The number of the first phase, if the format fixes it."""
    legend: Mapping[str, str] = field(default_factory=dict)
    """The names that the data set gives its phase numbers."""
    layer: Literal["whole", "adds", "overrules"] = "whole"
    """Whether it is the video's annotation, or stretches from a review that lie over it."""
    path: Path = Path()
    file_name: str = ""
    """The path below the folder of annotations, without the extension."""
    shared: bool = False
    """Whether the file covers other videos too, so that its own name says nothing."""

    @property
    def reach(self) -> float:
        """The last time that the annotation mentions."""
        return max((m.start if m.end is None else m.end for m in self.marks), default=0)

    @property
    def fixed_rate(self) -> float | None:
        """A data set has one rate. An annotation tool's usual rate is only its default."""
        return self.usual_rate if self.step or self.first_number else None

    @property
    def open_ended(self) -> bool:
        """Whether the last phase lasts until the end of the video."""
        return any(
            m.end is None and m.label for m in sorted(self.marks, key=lambda m: m.start)[-1:]
        )


def retimed(draft: Draft, time: Callable[[float], float]) -> Draft:
    marks = [
        mark._replace(start=time(mark.start), end=None if mark.end is None else time(mark.end))
        for mark in draft.marks
    ]
    return replace(draft, marks=marks)


def in_frames(draft: Draft) -> Draft:
    """A last frame belongs to its phase, unless phases start on each other's last frames."""
    marks = draft.marks
    gaps = [after.start - before.end for before, after in pairwise(marks) if before.end is not None]
    if gaps.count(0) <= gaps.count(1):
        marks = [mark._replace(end=mark.end + 1) if mark.end else mark for mark in marks]
    return replace(draft, marks=marks, unit="frames")


def check_rivals(draft: Draft, duration: float) -> None:
    if possible := [rival for rival in draft.rivals if rival.shortest <= duration]:
        raise AnnotationError(possible[0].reason)


def check_marks(draft: Draft) -> None:
    faults = []
    for mark in draft.marks:
        if math.isnan(mark.start + (mark.end or 0)):
            faults.append(f"{mark.place}: it lacks a start or an end. Give it both.")
        elif mark.end is not None and mark.end < mark.start:
            faults.append(f"{mark.place}: it ends before it starts. Mend one of its times.")
    if faults:
        raise AnnotationError(*faults)


def assemble(draft: Draft, rate: float, duration: float) -> Timeline:
    """The timeline up to `duration`, of a draft with `rate` units in a second."""
    slip = max(SLIP, 1 / rate if draft.unit == "frames" else 0) + 1e-9
    marks = _closed(draft.marks, max(duration * rate, draft.reach))
    ignored = [mark._replace(label=NO_OPERATION) for mark in marks if mark.ignored]
    return cut(_timeline(marks, rate, slip).over(_timeline(ignored, rate, slip)), 0, duration)


def _timeline(marks: list[Mark], rate: float, slip: float) -> Timeline:
    segments: list[Segment] = []
    faults, place = [], ""
    for mark in marks:
        start, end = round(mark.start / rate, 9), round((mark.end or 0) / rate, 9)
        segment = Segment(start, end, mark.label, source=mark.source or "manual")
        if not mark.label or end <= start:
            continue
        if segments and start <= segments[-1].end:
            last = segments[-1]
            if last.phase == segment.phase and (last.source == segment.source or end <= last.end):
                segments[-1] = replace(last, end=max(end, last.end))
                continue
            allowed = min(MAX_OVERLAP + 1e-6, (last.end - last.start) / 2, (end - start) / 2)
            slipped = (
                last.end - start <= max(slip, allowed) and last.start < start and last.end < end
            )
            if not slipped and last.phase != segment.phase:
                faults.append(
                    f"{mark.place}: {mark.label} starts at {clock(start)}, but {last.phase} "
                    f"({place}) lasts until {clock(last.end)}. Phases cannot overlap: mend the "
                    "times, or put the label or track to drop in `labels.ignore`."
                )
                continue
            segments[-1:] = [replace(last, end=start)] if last.start < start else []
        segments.append(segment)
        place = mark.place
    if faults:
        raise AnnotationError(*faults)
    return Timeline.of(segments)


def cut(timeline: Timeline, start: float, length: float) -> Timeline:
    """A stretch of a timeline, with its times counted from `start`."""
    moved = (
        replace(s, start=max(s.start - start, 0.0), end=min(s.end - start, length))
        for s in timeline.stated
    )
    return Timeline.of(segment for segment in moved if segment.start < segment.end)


def _closed(marks: list[Mark], end: float) -> list[Mark]:
    """In order, and each with an end. Marks that start together also end together."""
    closed = []
    later = end
    for mark in sorted(marks, key=lambda mark: mark.start, reverse=True):
        if mark.start < later:
            end, later = later, mark.start
        closed.append(mark._replace(end=end) if mark.end is None else mark)
    return closed[::-1]
