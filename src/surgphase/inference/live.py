"""Phases as an operation goes on, in constant time and memory for each sample."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from surgphase.config.sections import VideoSettings
from surgphase.models.backbone.cnn import Embedder
from surgphase.models.student import Stream
from surgphase.models.temporal import Prediction
from surgphase.video.recording import MAX_HOURS, MAX_SIDE, UNMASKED, Masking
from surgphase.video.sampling import Sample, Sampler, Shown, next_sample

Frame = NDArray[np.uint8] | Image.Image | av.VideoFrame

HOLD_SECONDS = 10.0  # A longer wait for the next frame is a break, as it is on a stream.
_SKIP_AT_ONCE = 256
_INSTANT = 1e-5  # Just beyond the rounding that `next_sample` allows for.


class Reading(NamedTuple):
    time: float  # The sample's, in seconds from the first frame
    phase: str | None  # None while no operation is going on
    confidence: float  # From 0 to 1


class Follower:
    """From one recording's samples, in order, to readings. Missing samples get none."""

    def __init__(
        self, embedder: Embedder, stream: Stream, phases: Sequence[str], fps: float
    ) -> None:
        self._embedder, self._stream = embedder, stream
        self._phases, self._fps = [*phases, None], fps
        self.delay = self._stream.delay / fps
        self._fed = 0  # Samples pushed or skipped
        self._final = 0  # Samples decided
        self._awaited: deque[int] = deque()  # The samples that were seen and are not decided

    def push(self, samples: Sequence[Sample]) -> list[Reading]:
        """The readings that these samples make final."""
        readings: list[Reading] = []
        numbered = [(round(sample.time * self._fps), sample.jpeg) for sample in samples]
        for _, neighbours in groupby(enumerate(numbered), lambda each: each[1][0] - each[0]):
            numbers, jpegs = zip(*(each for _, each in neighbours), strict=True)
            features = self._embedder(jpegs)
            for start in range(self._fed, numbers[0], _SKIP_AT_ONCE):
                readings += self._read(self._stream.skip(min(_SKIP_AT_ONCE, numbers[0] - start)))
            self._awaited += numbers
            self._fed = numbers[-1] + 1
            readings += self._read(self._stream.push(features))
        return readings

    def finish(self) -> list[Reading]:
        return self._read(self._stream.finish())

    def _read(self, prediction: Prediction) -> list[Reading]:
        first, readings = self._final, []
        self._final += len(prediction.phases)
        while self._awaited and self._awaited[0] < self._final:
            number = self._awaited.popleft()
            phase, confidence = (
                prediction.phases[number - first],
                prediction.confidence[number - first],
            )
            readings.append(Reading(number / self._fps, self._phases[phase], float(confidence)))
        return readings


class Session:
    """One operation, a frame at a time. A refused call leaves the session as it was."""

    def __init__(
        self, follower: Follower, settings: VideoSettings, masking: Masking = UNMASKED
    ) -> None:
        self.delay = follower.delay
        """Seconds by which a reading may follow its sample."""
        self._follower, self._fps = follower, settings.fps
        self._sampler = Sampler(settings, masking)
        self._origin: float | None = None  # The caller's time of the first frame
        self._latest = 0.0  # The latest frame's time, from the first
        self._finished = False

    def push(self, frame: Frame, time: float | None = None) -> list[Reading]:
        """Show a frame, and return the readings that have become final.

        `frame` is uint8 RGB [height, width, 3], a PIL image or a PyAV frame. With no `time`, it is
        the next sample. With a `time`, in seconds on any steady clock, it is on screen from then
        until the next frame, and only the frames on screen at sample times reach the model.
        """
        now, picture = self._elapsed(time), _video_frame(frame)
        if self._origin is None:
            self._origin = 0.0 if time is None else float(time)
        samples = self._samples_before(now)
        samples += self._sampler.show(Shown(now, picture))
        samples += self._sampler.until(now + _INSTANT)  # On its sample's time, it need not wait.
        self._latest = now
        return self._follower.push(samples)

    def finish(self, time: float | None = None) -> list[Reading]:
        """End the operation, and return the rest. The last frame stays on screen until `time`."""
        end = self._elapsed(time)
        self._finished = True
        return self._follower.push(self._samples_before(end)) + self._follower.finish()

    def _elapsed(self, time: float | None) -> float:
        """Seconds from the first frame. With no `time`, the next sample's."""
        if self._finished:
            raise ValueError("this session has finished; start a new one for each operation")
        if time is not None and not math.isfinite(time):
            raise ValueError(f"time must be a finite number of seconds, not {time}")
        if self._origin is None:
            return 0.0
        if time is None:
            return next_sample(self._latest + _INSTANT, self._fps) / self._fps
        elapsed = float(time) - self._origin
        if not -_INSTANT <= elapsed - self._latest <= MAX_HOURS * 3600:
            raise ValueError(
                f"time must be in seconds, and from 0 to {MAX_HOURS} hours after the previous "
                f"frame's {self._origin + self._latest}, not {time}"
            )
        return elapsed

    def _samples_before(self, now: float) -> list[Sample]:
        """Those that show the latest frame. Across a break, the rest are dropped."""
        broken = now - self._latest > HOLD_SECONDS
        until = min(now, self._latest + 1 / self._fps) if broken else now
        samples = list(self._sampler.until(until))
        self._sampler.skip_to(now)
        return samples


def _video_frame(frame: Frame) -> av.VideoFrame:
    """Arrays and images are copied, since cameras reuse their buffers."""
    if isinstance(frame, av.VideoFrame):
        _check_size(frame.width, frame.height)
        return frame
    if isinstance(frame, Image.Image):
        _check_size(*frame.size)
        if frame.mode.startswith(("I", "F")):
            raise ValueError(f"an image must have 8 bits a channel, not the mode {frame.mode}")
        frame = np.asarray(ImageOps.exif_transpose(frame).convert("RGB"))
    if not isinstance(frame, np.ndarray):
        raise TypeError(
            f"a frame must be an array, a PIL image or a PyAV frame, not {type(frame).__name__}"
        )
    if frame.dtype != np.uint8 or frame.shape[2:] != (3,):
        raise ValueError(
            f"a frame must be uint8 RGB [height, width, 3], not {frame.dtype} {list(frame.shape)}"
        )
    _check_size(frame.shape[1], frame.shape[0])
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")


def _check_size(width: int, height: int) -> None:
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise ValueError(f"a frame must have 1 to {MAX_SIDE} pixels a side, not {width}x{height}")
