"""One recording's frames: searching them for outside views, and writing some as an MP4."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import compress, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from surgphase.archive.operations import Video
from surgphase.config.sections import VideoSettings
from surgphase.core.files import atomic
from surgphase.core.progress import progress
from surgphase.core.timeline import NO_OPERATION, Stretch, Timeline, merged
from surgphase.review.copies import blurred, with_margin
from surgphase.video.decode.seeking import Seeker
from surgphase.video.preprocessing import Framer, upright
from surgphase.video.sampling import Shown, next_sample

if TYPE_CHECKING:
    from av.container.core import Chapter

Detector = Callable[[Iterable[bytes]], NDArray[np.bool_]]  # Which of these JPEGs are outside views

NEAR = 2  # The seconds beside what is blurred in which every frame is judged
LONGEST_SIDE, FASTEST = 1920, 30  # What H.264's level 4 and so nearly any player allows
_X264 = {"preset": "veryfast", "crf": "23"}
_BT709 = 1  # H.273's number for these matrix coefficients


class Footage:
    """Raises VideoError."""

    def __init__(self, video: Video, settings: VideoSettings) -> None:
        self._video, self._settings = video, settings
        self._seeker = Seeker(video.recording, settings)
        own = Fraction(video.facts.frame_rate).limit_denominator(1001)
        # Frames are left out or repeated evenly.
        self._rate = own * math.ceil(1 / own) / math.ceil(own / (FASTEST + 0.5))

    def outside_views(
        self, stretches: Sequence[Stretch], known: Iterable[Stretch], detector: Detector
    ) -> list[Stretch]:
        """What to blur: the `known` views and any more within `stretches`, with their margins.

        The pipeline may have looked only every few seconds. This looks every second, and then at
        every frame near what is to be blurred, until it finds no more.
        """
        framer, judged = Framer(self._settings), set[float]()
        hidden = with_margin(known, self._settings.fps)

        def judge(due: Iterable[float], rate: float) -> list[Stretch]:
            """A view that is found may last from the look before until the next."""
            starts = []

            def pictures() -> Iterator[bytes]:
                for shown in map(self._seeker.frame_at, due):
                    if shown.time not in judged:
                        judged.add(shown.time)
                        starts.append(shown.time)
                        yield framer(shown.frame)

            verdicts = detector(pictures())
            found = (Stretch(start, start + 1 / rate) for start in compress(starts, verdicts))
            return merged([*hidden, *with_margin(found, rate)])

        own, runs = self._video.facts.frame_rate, [self._times(each) for each in stretches]
        due = np.concatenate([[*run[:: math.floor(self._rate)], run[-1]] for run in runs])
        due = due[~_within(due, hidden)]
        hidden = judge(progress(due.tolist(), "Looking for outside views"), min(own, 1))
        times = np.concatenate(runs)
        while True:
            near = [Stretch(start - NEAR, end + NEAR) for start, end in hidden]
            due = times[_within(times, near) & ~_within(times, hidden)]
            if not len(due):
                return hidden
            hidden, times = judge(due.tolist(), own), np.setdiff1d(times, due)

    def write(
        self, path: Path, stretches: Sequence[Stretch], hidden: Sequence[Stretch], labels: Timeline
    ) -> tuple[float, float]:
        """The stretches one after another, with a chapter for each phase in `labels`.

        Returns the clip's seconds, and how many of them are blurred.
        """
        times = np.concatenate([self._times(each) for each in stretches])
        options = {"movflags": "+faststart", "fflags": "+bitexact"}
        covered = 0
        with atomic(path) as partial, av.open(partial, "w", "mp4", options) as output:
            output.set_chapters(self._chapters(times, labels))
            stream = output.add_stream("libx264", self._rate, options=_X264)
            codec = stream.codec_context
            codec.width, codec.height, codec.pix_fmt = *self._size, "yuv420p"
            codec.colorspace, codec.color_range = _BT709, ColorRange.MPEG
            reformatter = VideoReformatter()
            for number, time in enumerate(progress(times.tolist(), f"Writing {path.name}")):
                shown = self._seeker.frame_at(time)
                frame = self._plain(shown, reformatter)
                if any(start <= time and shown.time < end for start, end in hidden):
                    frame, covered = blurred(frame), covered + 1
                frame.pts, frame.time_base = number, 1 / self._rate
                output.mux(stream.encode(frame))
            output.mux(stream.encode())
        return float(len(times) / self._rate), float(covered / self._rate)

    def _times(self, stretch: Stretch) -> NDArray[np.float64]:
        """Those of the clip's frames, of which there is at least one."""
        rate = float(self._rate)
        first, stop = (next_sample(time, rate) for time in stretch)
        return np.arange(first, max(stop, first + 1)) / rate

    @property
    def _size(self) -> tuple[int, int]:
        sides = self._video.facts.width, self._video.facts.height
        scale = min(1, LONGEST_SIDE / max(sides))
        width, height = (max(2, 2 * round(side * scale / 2)) for side in sides)
        return width, height

    def _plain(self, shown: Shown, reformatter: VideoReformatter) -> av.VideoFrame:
        """A new frame of the pixels alone. An encoder would pass on captions and other data."""
        frame = shown.frame
        if (turn := upright(frame)) is not None or frame.interlaced_frame:
            rows = frame.to_ndarray(format="rgb24")[:: 1 + frame.interlaced_frame]
            image = Image.fromarray(rows)
            image = image if turn is None else image.transpose(turn)
            frame = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")
        frame = reformatter.reformat(
            frame,
            *self._size,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        return av.VideoFrame.from_ndarray(frame.to_ndarray(), "yuv420p")

    def _chapters(self, times: NDArray[np.float64], labels: Timeline) -> list[Chapter]:
        titles = [*dict.fromkeys(each.phase for each in labels.segments), NO_OPERATION]
        indices = labels.indices_at(times, titles)
        edges = [0, *(np.flatnonzero(np.diff(indices)) + 1).tolist(), len(times)]
        return [
            {
                "id": number,
                "start": first,
                "end": stop,
                "time_base": 1 / self._rate,
                "metadata": {"title": titles[indices[first]]},
            }
            for number, (first, stop) in enumerate(pairwise(edges))
        ]


def _within(times: NDArray[np.float64], stretches: Iterable[Stretch]) -> NDArray[np.bool_]:
    return (np.searchsorted(np.ravel(merged(stretches)), times, "right") % 2).astype(np.bool_)
