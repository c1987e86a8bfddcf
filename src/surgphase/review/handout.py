"""What a reviewer is given of one video, and what comes back."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from surgphase.core.timeline import Stretch, Timeline
from surgphase.labels.draft import AnnotationError, Draft
from surgphase.pipeline.manifests import Doubt

# Frames a second in the copies. Label Studio draws a cell for each, so more would mean scrolling.
RATE = 5
FRAME = 1 / RATE

# Labels of stretches, which lie over the phases.
DOUBT, CHECKED, UNCHECKED = "[doubt]", "[checked]", "[not checked]"


@dataclass(frozen=True)
class Stamp:
    """It travels inside each exported file, so that an import knows what the reviewer was shown."""

    video: str  # The content id, which outlasts the name
    name: str
    duration: float
    exported: float  # Seconds since 1970
    rate: int
    shown: Timeline  # With each boundary on a frame of the copy

    @property
    def end(self) -> float:
        """Of the copy's last frame."""
        return on_frame(self.duration, self.rate)

    @property
    def source(self) -> Literal["manual", "reviewed"]:
        """What is made without sight of a model's labels can be scored against."""
        blind = all(each.source == "manual" for each in self.shown.segments)
        return "manual" if blind else "reviewed"

    def text(self) -> str:
        return _STAMP.dump_json(self).decode()


_STAMP = TypeAdapter(Stamp)


def read_stamp(text: object) -> Stamp:
    try:
        stamp = _STAMP.validate_json(str(text))
    except ValidationError:
        stamp = None
    if stamp is None or stamp.rate < 1 or not math.isfinite(stamp.duration):
        raise AnnotationError(
            "its record of what was exported is damaged, so edits cannot be told from guesses. "
            "Use the file as the tool saved it."
        )
    return stamp


@dataclass(frozen=True)
class Handout:
    stamp: Stamp
    reason: str
    doubts: list[Doubt]  # The most doubtful first, on frames of the copy


@dataclass(frozen=True)
class Returned:
    """One reviewer's work on one video."""

    stamp: Stamp
    draft: Draft  # The phases, in seconds. A mark that the reviewer drew has the source `manual`.
    checked: list[Stretch]
    reviewer: str = ""


@dataclass
class Returns:
    """What some files hold."""

    work: list[Returned] = field(default_factory=list)
    notes: list[tuple[Stamp, str]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def on_frame(time: float, rate: int = RATE) -> float:
    """The time of the first frame at or after `time`."""
    return math.ceil(round(time * rate, 4)) / rate


def on_frames(timeline: Timeline) -> Timeline:
    moved = (replace(s, start=on_frame(s.start), end=on_frame(s.end)) for s in timeline.segments)
    return Timeline(tuple(each for each in moved if each.start < each.end))
