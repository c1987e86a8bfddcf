"""What a reviewer is given of one video, and what comes back."""

import math
import time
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
    round: int = 0  # Exports count from 1. Those of version 0.1 have no number.

    @property
    def end(self) -> float:
        """Of the copy's last frame."""
        return on_frame(self.duration, self.rate)

    @property
    def source(self) -> Literal["manual", "reviewed"]:
        """What is made without sight of a model's labels can be scored against."""
        blind = all(each.source == "manual" for each in self.shown.stated)
        return "manual" if blind else "reviewed"

    @property
    def title(self) -> str:
        """Tells it from the same video's other exports."""
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.exported))
        return f"round {self.round} of {when}" if self.round else f"the export of {when}"

    def text(self) -> str:
        return _STAMP.dump_json(self).decode()


_STAMP = TypeAdapter(Stamp)


def read_stamp(text: object) -> Stamp:
    try:
        stamp = _STAMP.validate_json(str(text))
    except ValidationError:
        stamp = None
    if not (
        stamp and stamp.rate >= 1 and math.isfinite(stamp.duration) and 0 <= stamp.exported < 2**35
    ):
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
    draft: Draft  # The phases, in seconds, with sources as `edits.judge` takes them
    checked: list[Stretch]
    reviewer: str = ""


@dataclass
class Returns:
    """What some files hold."""

    work: list[Returned] = field(default_factory=list)
    notes: list[tuple[Stamp, str]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @property
    def stamps(self) -> list[Stamp]:
        return [*(each.stamp for each in self.work), *(stamp for stamp, _ in self.notes)]


def on_frame(seconds: float, rate: int = RATE) -> float:
    """The time of the first frame at or after `seconds`."""
    return math.ceil(round(seconds * rate, 4)) / rate


def on_frames(timeline: Timeline) -> Timeline:
    moved = (replace(s, start=on_frame(s.start), end=on_frame(s.end)) for s in timeline.stated)
    return Timeline.of(each for each in moved if each.start < each.end)
