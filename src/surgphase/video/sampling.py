"""From frames at any times to samples at regular times."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import av

from surgphase.config.sections import VideoSettings
from surgphase.video.display import Display, shown_size
from surgphase.video.preprocessing import Framer
from surgphase.video.recording import UNMASKED, Masking

_ROUNDING = 5e-6  # Times are whole microseconds, which must not make a frame late for its sample.


class Sample(NamedTuple):
    time: float
    jpeg: bytes


class Shown(NamedTuple):
    """A frame, and the second at which it comes on screen."""

    time: float
    frame: av.VideoFrame
    pixel_aspect: float = 1


def next_sample(time: float, fps: float) -> int:
    """The number of the first sample at or after `time`."""
    return math.ceil((time - _ROUNDING) * fps)


class Sampler:
    """Sample k has time k / fps, and shows the frame that is on screen then."""

    def __init__(self, settings: VideoSettings, masking: Masking = UNMASKED) -> None:
        self._fps, self._masking, self._framer = settings.fps, masking, Framer(settings)
        self._count = 0
        self._display, self._size = Display(), (0, 0)
        self._shown: Shown | None = None

    def place(self, time: float) -> int:
        """How many samples come before `time`. Of frames with one place, only the last is shown."""
        return next_sample(time, self._fps)

    def show(self, shown: Shown) -> Iterator[Sample]:
        """The samples that this frame settles."""
        yield from self.until(shown.time)
        if self._shown is None:
            self._framer.masks = self._masking.at(*shown_size(shown.frame, shown.pixel_aspect))
        self._shown = shown

    def until(self, time: float) -> Iterator[Sample]:
        stop = self.place(time)
        if self._shown is not None and stop > self._count:
            _, frame, pixel_aspect = self._shown
            if (frame.width, frame.height) != self._size:  # Bars may hide that from the framer.
                self._size = frame.width, frame.height
                self._framer.forget_border()
            jpeg = self._framer(self._display(frame, pixel_aspect))
            yield from (Sample(k / self._fps, jpeg) for k in range(self._count, stop))
            self._count = stop

    def skip_to(self, time: float) -> None:
        """Leave out the samples before `time`, of which nothing was seen."""
        self._count = max(self._count, self.place(time))
