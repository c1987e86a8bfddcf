"""Stretches of recordings, redacted: as an MP4, and as a contact sheet."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from surgphase.archive.operations import Video
from surgphase.config.sections import VideoSettings
from surgphase.core.files import atomic
from surgphase.core.progress import progress
from surgphase.core.timeline import NO_OPERATION, Stretch, Timeline, clock
from surgphase.redaction import JUDGED_SIDE, Detector, Redaction, Search
from surgphase.video.preprocessing import Pixels, Size
from surgphase.video.sampling import next_sample
from surgphase.video.stills import open_stills, played
from surgphase.video.writer import CLIP, write_video

LONGEST_SIDE, FASTEST = 1920, 30  # What H.264's level 4 and so nearly any player allows
SHEET_COLUMNS, SHEET_PICTURES, SHEET_SIDE = 4, 24, 640
_CAPTION = 26  # Pixels


def clip_rate(video: Video) -> Fraction:
    """Frames are left out or repeated evenly."""
    own = Fraction(video.facts.frame_rate).limit_denominator(1001)
    return own * math.ceil(1 / own) / math.ceil(own / (FASTEST + 0.5))


class Excerpt:
    """The stretches one after another, less any blur at either end. Raises VideoError."""

    def __init__(
        self,
        video: Video,
        settings: VideoSettings,
        redaction: Redaction,
        detector: Detector,
        stretches: Sequence[Stretch],
        rate: Fraction,
    ) -> None:
        self.video, self.rate, self._settings, self._redaction = video, rate, settings, redaction
        edges = ([next_sample(time, float(rate)) for time in each] for each in stretches)
        times = [float(k / rate) for first, stop in edges for k in range(first, stop)]
        stills, size = open_stills(video.recording, settings), video.facts.fitted(JUDGED_SIDE)
        search = redaction.search = redaction.search or Search(detector, video, redaction.run)
        spans = redaction.look(played(stills, size, progress(times, "Looking for outside views")))
        veils = [redaction.veil(*span) for span in spans]
        sharp = [k for k, veil in enumerate(veils) if not veil]
        kept = slice(sharp[0], sharp[-1] + 1) if sharp else slice(0)
        self.times, self._veils = times[kept], veils[kept]
        self.seconds = float(len(self.times) / rate)
        self.blurred = float(sum(map(bool, self._veils)) / rate)
        judged = {spans[k].start: times[k] for k in sharp[::-1]}
        looks = {
            judged[start]: each for start, each in search.thumbnails.items() if start in judged
        }
        self._unlike = sorted({*self.times[:1], *_most_unlike(looks, SHEET_PICTURES - 1)})

    def titles(self, labels: Timeline) -> list[str]:
        """The phase of each frame."""
        phases = [*dict.fromkeys(each.phase for each in labels.segments), NO_OPERATION]
        return [phases[k] for k in labels.indices_at(np.array(self.times), phases)]

    def frames(self, size: Size) -> Iterator[Pixels]:
        """With bars, if `size` has another shape."""
        own = self.video.facts.fitted(LONGEST_SIDE)
        shown = played(open_stills(self.video.recording, self._settings), own, self.times)
        for rgb in map(self._redaction.picture, shown, self._veils, strict=True):
            yield rgb if own == size else np.array(ImageOps.pad(Image.fromarray(rgb), size))

    def write_sheet(self, path: Path) -> None:
        """The first frame and those that differ most, among which a missed view stands out."""
        width, height = size = self.video.facts.fitted(SHEET_SIDE)
        rows = math.ceil(len(self._unlike) / SHEET_COLUMNS)
        sheet = Image.new("RGB", (SHEET_COLUMNS * (width + 2), rows * (height + _CAPTION)), "white")
        shown = played(open_stills(self.video.recording, self._settings), size, self._unlike)
        for number, (time, still) in enumerate(zip(self._unlike, shown, strict=True)):
            row, column = divmod(number, SHEET_COLUMNS)
            x, y = column * (width + 2), row * (height + _CAPTION)
            sheet.paste(Image.fromarray(self._redaction.picture(still, "")), (x, y))
            ImageDraw.Draw(sheet).text((x + 4, y + height + 2), clock(time), "black", font_size=16)
        with atomic(path) as partial:
            sheet.save(partial, "JPEG", quality=85)


def write_clip(path: Path, excerpts: Sequence[Excerpt], titles: Sequence[str]) -> None:
    """Of excerpts at one rate, at the size of the largest, with a title for each frame."""
    size = max((each.video.facts.fitted(LONGEST_SIDE) for each in excerpts), key=math.prod)
    frames = chain.from_iterable(each.frames(size) for each in excerpts)
    numbered = enumerate(progress(frames, f"Writing {path.name}", len(titles)))
    write_video(path, numbered, size, excerpts[0].rate, CLIP, titles=titles)


def _most_unlike(thumbnails: dict[float, Pixels], count: int) -> Iterator[float]:
    """Farthest-point sampling."""
    times, stack = list(thumbnails), np.array(list(thumbnails.values()), float)
    distances = np.full(len(times), np.inf)
    for _ in range(min(count, len(times))):
        yield times[chosen := int(distances.argmax())]
        distances = np.minimum(distances, np.abs(stack - stack[chosen]).mean((1, 2, 3)))
