"""What a file says about one video, and how those marks become a timeline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from surgphase.core.timeline import NO_OPERATION, Segment, Source, Timeline, clock
from surgphase.errors import UserError

# How the times were written. A "number" had no unit beside it, and a "clock" is `[hh:]mm:ss`.
Unit = Literal["seconds", "milliseconds", "number", "clock", "frames"]

MAX_REASONS = 10


SLIP = 0.05  # Seconds by which neighbours may overlap, or one frame if that is longer.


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
    def open_ended(self) -> bool:
        """Whether the last phase lasts until the end of the video."""
        return any(
            m.end is None and m.label for m in sorted(self.marks, key=lambda m: m.start)[-1:]
        )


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
            slipped = last.end - start <= slip and last.start < start and last.end < end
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
