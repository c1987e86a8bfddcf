"""Probing and sampling a recording, whose parts are video files or folders of numbered frames."""

import math
import struct
from bisect import bisect_right
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from PIL import ExifTags, Image

from surgphase.config.sections import VideoSettings
from surgphase.video.decode.clock import SECOND, Clock, container_name
from surgphase.video.decode.file import VideoFile
from surgphase.video.decode.track import demux
from surgphase.video.recording import (
    Numbering,
    Recording,
    Unusable,
    VideoFacts,
    blame,
    check_duration,
    check_size,
    numbered_series,
    parsing,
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


class FrameFolder:
    def __init__(self, path: Path, rate: float | None) -> None:
        self.path = path
        self.end = 0.0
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
        first = _read(self._files[0])
        return VideoFacts(self._times[-1], self._rate, first.width, first.height)

    def frame_at(self, time: float) -> Shown:
        number = min(max(bisect_right(self._times, time), 1), len(self._files)) - 1
        return Shown(self._times[number], _read(self._files[number]))

    def frames(self, start: float, sampler: Sampler) -> Generator[Shown]:
        """The frames on screen at sample times, when played from `start`. Sets `end`."""
        for file, time, until in zip(self._files, self._times, self._times[1:], strict=False):
            if sampler.place(start + time) < sampler.place(start + until):
                yield Shown(start + time, _read(file))
        self.end = start + self._times[-1]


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


def _read(file: Path) -> av.VideoFrame:
    malformed = Image.DecompressionBombError, SyntaxError, ValueError, IndexError, struct.error
    with (
        blame(file),
        parsing("is damaged, or is no picture. Copy or export it again.", *malformed),
        Image.open(file, formats=["JPEG", "PNG", "BMP", "TIFF", "WEBP"]) as image,
    ):
        check_size(*image.size)
        rgb = image.convert("RGB")
        # Pillow's `exif_transpose` also rewrites the other tags, and trips over odd ones.
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return av.VideoFrame.from_ndarray(np.asarray(rgb if turn is None else rgb.transpose(turn)))


def open_parts(recording: Recording, settings: VideoSettings) -> list[VideoFile | FrameFolder]:
    parts: list[VideoFile | FrameFolder] = []
    for path in recording.parts:
        with blame(path):
            if path.is_dir():
                parts.append(FrameFolder(path, settings.folder_frame_rate))
                continue
            file = VideoFile(path)
        if parts and isinstance(previous := parts[-1], VideoFile):
            with blame(previous.path):
                if previous.absorb(file):
                    continue
        parts.append(file)
    return parts


def probe(recording: Recording, settings: VideoSettings) -> VideoFacts:
    """The whole duration, with the first part's rate and size. Raises VideoError."""
    facts, duration = [], 0.0
    for part in open_parts(recording, settings):
        with blame(part.path):
            facts.append(part.facts())
            duration += facts[-1].duration
            check_duration(duration)
    return replace(facts[0], duration=duration)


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
    sampler, end = Sampler(settings), 0.0
    for part in open_parts(recording, settings):
        with blame(part.path), closing(part.frames(end, sampler)) as frames:
            for shown in frames:
                check_duration(shown.time)
                yield from sampler.show(shown)
            end = part.end
            check_duration(end)
            yield from sampler.until(end)
    return end
