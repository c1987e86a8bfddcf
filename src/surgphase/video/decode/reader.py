"""Probing and sampling a recording, whose parts are video files or folders of numbered frames."""

import io
import math
import operator
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from surgphase.config.sections import VideoSettings
from surgphase.video.decode.clock import SECOND, Clock, container_name
from surgphase.video.decode.file import VideoFile
from surgphase.video.decode.track import demux
from surgphase.video.display import colour_faults, same_shape, shown_size
from surgphase.video.recording import (
    Masking,
    Numbering,
    Recording,
    Unusable,
    VideoError,
    VideoFacts,
    blame,
    check_duration,
    check_size,
    numbered_series,
)
from surgphase.video.sampling import Sample, Sampler, Shown

# By EXIF's orientation
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DEEP = ("I", "F")  # Pillow's modes of grey with over 8 bits begin so. It clips them at 255.
_WHITES = (255, 1023, 4095, 65535)  # Cameras also write 8 to 12 bits unscaled into 16.
_GLANCES = 16
_SPOTS = 8  # At which a part is looked at for a change of shape or colours


class FrameFolder:
    def __init__(self, path: Path, rate: float | None) -> None:
        self.path = path
        self.end = self._until = 0.0
        series = numbered_series(path.iterdir())
        if not series:
            raise Unusable("holds no numbered frames.")
        if len(series) > 1:
            raise Unusable(
                f"mixes series of frames, such as {series[0][0][1].name} and "
                f"{series[1][0][1].name}. Give each a folder of its own."
            )
        if rate is None:
            raise Unusable(
                "is a folder of frames with no stated rate. Set video.folder_frame_rate in "
                "params.yaml to its pictures a second, or move it away if it holds snapshots."
            )
        self._rate = rate
        self._files = [file for _, file in series[0]]
        numbers = [number for number, _ in series[0]]
        places = _places(numbers)
        self.numbering = Numbering(numbers[0], (numbers[-1] - numbers[0]) // places[-1])
        self._times = [place / rate for place in [*places, places[-1] + 1]]

    def facts(self) -> VideoFacts:
        first, deep = self._frame(self._files[0]), _picture(self._files[0]).ndim == 2
        return VideoFacts(
            self._times[-1], self._rate, first.width, first.height, "deep grey" * deep
        )

    def glances(self, count: int) -> Iterator[Shown]:
        for time in np.linspace(0, self._times[-1], count + 1):
            with suppress(VideoError):  # A damaged frame matters only if it is sampled.
                yield self.frame_at(time)

    def frame_at(self, time: float, _slack: float = 0) -> Shown:
        number = min(max(bisect_right(self._times, time), 1), len(self._files)) - 1
        self._until = self._times[number + 1] if number + 1 < len(self._files) else math.inf
        return Shown(self._times[number], self._frame(self._files[number]))

    def until(self) -> float:
        return self._until

    def frames(self, start: float, sampler: Sampler) -> Generator[Shown]:
        """The frames on screen at sample times, when played from `start`. Sets `end`."""
        for file, time, until in zip(self._files, self._times, self._times[1:], strict=False):
            if sampler.place(start + time) < sampler.place(start + until):
                yield Shown(start + time, self._frame(file))
        self.end = start + self._times[-1]

    def _frame(self, file: Path) -> av.VideoFrame:
        if (values := _picture(file)).ndim == 2:
            grey = (np.nan_to_num(values / self._white).clip(0, 1) * 255).round().astype(np.uint8)
            values = np.dstack([grey] * 3)
        return av.VideoFrame.from_ndarray(values)

    @cached_property
    def _white(self) -> float:
        """Of deep grey, which does not say. One for all frames keeps the dark ones dark."""
        brightest, whole = 0.0, True
        for file in self._files[:: math.ceil(len(self._files) / _GLANCES)]:
            values = _picture(file)
            if not 0 <= values.min() <= values.max() <= _WHITES[-1]:
                raise Unusable("holds grey values outside 0 to 65,535. Export it in 8 or 16 bits.")
            brightest, whole = max(brightest, values.max()), whole and values.dtype.kind != "f"
        return next(white for white in (1, *_WHITES)[whole:] if brightest <= white)


def _places(numbers: list[int]) -> list[int]:
    """Where each frame stands in the film. Numbers may go up in steps, and some may be missing."""
    if len(set(numbers)) < len(numbers):
        raise Unusable("holds two frames with the same number. Remove one.")
    step = math.gcd(*(number - numbers[0] for number in numbers))
    places = [(number - numbers[0]) // step for number in numbers]
    if places[-1] >= 2 * len(places):
        raise Unusable(
            f"has only {len(numbers)} frames for the numbers {numbers[0]} to {numbers[-1]}, so "
            "their times are unclear. Add the missing frames, or number them evenly."
        )
    return places


def _picture(file: Path) -> NDArray[Any]:
    """Upright: [height, width, 3] bytes, or [height, width] values of grey with over 8 bits."""
    with blame(file):
        data = file.read_bytes()
        try:
            return _decoded(data)
        except Unusable:
            raise
        except Exception:  # Pillow trips over a damaged file in any way.
            sound = io.BytesIO()  # If this one fails too, the file is not at fault.
            Image.new("L", (1, 1)).save(sound, "TIFF")
            _decoded(sound.getvalue())
        raise Unusable("is damaged, or is no picture. Copy or export it again.")


def _decoded(data: bytes) -> NDArray[Any]:
    with Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "BMP", "TIFF", "WEBP"]) as image:
        check_size(*image.size)
        deep = image.mode.startswith(_DEEP)
        picture = image.copy() if deep else image.convert("RGB")
        tags = image.getexif()
    # Pillow's `exif_transpose` also rewrites the other tags, and trips over odd ones.
    turn = _UPRIGHT.get(tags.get(ExifTags.Base.Orientation, 1))
    values = np.asarray(picture if turn is None else picture.transpose(turn))
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return ~values if white_is_zero and image.mode.startswith("I;16") else values


def open_parts(recording: Recording, settings: VideoSettings) -> list[VideoFile | FrameFolder]:
    parts: list[VideoFile | FrameFolder] = []
    for path in recording.parts:
        with blame(path):
            if path.is_dir():
                parts.append(FrameFolder(path, settings.folder_frame_rate))
                continue
            file = VideoFile(path, recording.track)
        if parts and isinstance(previous := parts[-1], VideoFile):
            with blame(previous.path):
                if previous.absorb(file):
                    continue
        parts.append(file)
    return parts


def probe(recording: Recording, settings: VideoSettings) -> VideoFacts:
    """The whole duration, with the first part's rate and size. Raises VideoError."""
    facts, readings, duration = [], [], 0.0
    for part in open_parts(recording, settings):
        with blame(part.path):
            facts.append(part.facts())
            duration += facts[-1].duration
            check_duration(duration)
            faults, shape = {facts[-1].reading}, facts[0].width / facts[0].height
            for _, frame, pixel_aspect in part.glances(_SPOTS):
                barred = not same_shape(shape, operator.truediv(*shown_size(frame, pixel_aspect)))
                faults |= {*colour_faults(frame), "bars" * barred}
        readings.append(", ".join(sorted(faults - {""})))
    return replace(facts[0], duration=duration, reading="; ".join(readings) * any(readings))


def numbering(recording: Recording, settings: VideoSettings, rate: float) -> Numbering:
    """With the drift from `rate`. It decodes nothing, but may read it all. Raises VideoError."""
    parts = open_parts(recording, settings)
    if len(parts) == 1 and isinstance(parts[0], FrameFolder):
        return parts[0].numbering
    files = [part for part in parts if isinstance(part, VideoFile)]
    if not files:
        return Numbering()
    steps = []
    for file in files:
        with blame(file.path), file.opened() as (container, stream):
            if (
                container_name(stream) == "mov"
                and stream.time_base
                and len(stream.index_entries) > 1
            ):
                times = np.array([entry.timestamp for entry in stream.index_entries]) * float(
                    stream.time_base
                )
            else:
                packets = Clock(stream).restamp(demux(container, stream))
                times = np.array([each.pts for each in packets if each.pts is not None]) / SECOND
        steps.append(np.diff(np.sort(times)))
    return Numbering(
        drift=float(np.abs(np.cumsum(np.concatenate(steps) - 1 / rate)).max(initial=0))
    )


def sample(recording: Recording, settings: VideoSettings) -> Generator[Sample, None, float]:
    """Yield the samples, and return the duration.

    A VideoError may come after the last sample, so keep nothing until the generator has ended.
    """
    sampler, end = Sampler(settings, Masking(recording.masks)), 0.0
    for part in open_parts(recording, settings):
        with blame(part.path), closing(part.frames(end, sampler)) as frames:
            for shown in frames:
                check_duration(shown.time)
                yield from sampler.show(shown)
            end = part.end
            check_duration(end)
            yield from sampler.until(end)
    return end
