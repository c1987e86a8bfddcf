"""From frames at any times to samples: at regular times, or where decoding is cheapest."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import av

from surgphase.config.sections import VideoSettings
from surgphase.video.preprocessing import Framer

_ROUNDING = 5e-6  # Times are whole microseconds, which must not make a frame late for its sample.
LONGEST_WAIT = 1.5  # For a keyframe, in strides


class Sample(NamedTuple):
    time: float
    jpeg: bytes


class Shown(NamedTuple):
    """A frame, and the second at which it comes on screen."""

    time: float
    frame: av.VideoFrame


class Pass(NamedTuple):
    """What one reading of a recording takes. By default, that is every sample."""

    stride: float | None = None  # A coarse pass takes a frame about this many seconds apart.
    samples: Sequence[int] | None = None  # A fine pass takes these, by their numbers in order.

    def sampler(self, settings: VideoSettings) -> "Sampler":
        if self.stride:
            return _CoarseSampler(settings, self.stride)
        return Sampler(settings) if self.samples is None else _FineSampler(settings, self.samples)


DENSE = Pass()


def next_sample(time: float, fps: float) -> int:
    """The number of the first sample at or after `time`."""
    return math.ceil((time - _ROUNDING) * fps)


class Sampler:
    """Sample k has time k / fps, and shows the frame that is on screen then."""

    done = False  # Whether it wants nothing more of the recording

    def __init__(self, settings: VideoSettings, framer: Framer | None = None) -> None:
        self._fps = settings.fps
        self._framer = framer or Framer(settings)
        self._count = 0
        self._frame: av.VideoFrame | None = None

    def offer(self, time: float, cheap: bool) -> None:
        """Hear of each frame before it is decoded, and whether it can be without any other."""

    def place(self, time: float) -> int:
        """How many samples come before `time`. Of frames with one place, only the last is shown."""
        return next_sample(time, self._fps)

    def show(self, shown: Shown) -> Iterator[Sample]:
        """The samples that this frame settles."""
        yield from self.until(shown.time)
        self._frame = shown.frame

    def until(self, time: float) -> Iterator[Sample]:
        stop = self.place(time)
        if self._frame is not None and (numbers := self._numbers(stop)):
            jpeg = self._framer(self._frame)
            yield from (Sample(k / self._fps, jpeg) for k in numbers)
            self._count = stop

    def skip_to(self, time: float) -> None:
        """Leave out the samples before `time`, of which nothing was seen."""
        self._count = max(self._count, self.place(time))

    def _numbers(self, stop: int) -> Sequence[int]:
        return range(self._count, stop)


class _FineSampler(Sampler):
    def __init__(self, settings: VideoSettings, samples: Sequence[int]) -> None:
        super().__init__(settings, Framer(settings, sparse=True))
        self._samples = samples
        # The frame of one sample more ends the last one's time on screen.
        self._places = [*samples, samples[-1] + 1] if samples else []

    def place(self, time: float) -> int:
        return bisect_left(self._places, super().place(time))

    def until(self, time: float) -> Iterator[Sample]:
        yield from super().until(time)
        self.done = self._count >= len(self._samples)

    def _numbers(self, stop: int) -> Sequence[int]:
        return self._samples[self._count : stop]


class _CoarseSampler(Sampler):
    """Takes the fewest keyframes that lie at most a stride apart, and each part's last frame.

    Where keyframes are too rare, it takes other frames. A sample has its frame's own time.
    """

    def __init__(self, settings: VideoSettings, stride: float) -> None:
        super().__init__(settings, Framer(settings, sparse=True))
        self._stride, self._keyframe = stride, 0.0
        self._times: list[float] = []
        self._untaken: Shown | None = None

    def offer(self, time: float, cheap: bool) -> None:
        waited = time - self._times[-1] if self._times else math.inf
        if cheap:  # The next keyframe is expected as long after this one as the last was before.
            due = waited > 0 and waited + time - self._keyframe > self._stride + _ROUNDING
            self._keyframe = time
        else:
            due = waited > LONGEST_WAIT * self._stride + _ROUNDING
        if due:
            self._times.append(time)

    def place(self, time: float) -> int:
        return bisect_left(self._times, time)

    def show(self, shown: Shown) -> Iterator[Sample]:
        self._untaken = shown
        if (reached := bisect_right(self._times, shown.time)) > self._count:
            self._count = reached
            yield from self.until(shown.time)

    def until(self, time: float) -> Iterator[Sample]:
        if shown := self._untaken:
            self._untaken = None
            yield Sample(max(shown.time, 0), self._framer(shown.frame))
