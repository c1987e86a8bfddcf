"""What is hidden in a picture, for the editor, review copies and clips alike.

Outside views are blurred. What lies outside the endoscope's field, and overlays that stand still,
are blacked out. The masks that people draw belong to the recording, so every still has them.
"""

import math
import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, compress, count, pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
lazy import torch
lazy from scipy import ndimage
lazy from scipy.spatial import ConvexHull

from surgphase.archive.identity import Memo
from surgphase.archive.operations import Operation, Video
from surgphase.config.sections import VideoSettings
from surgphase.core import workspace
from surgphase.core.hashing import code_hash, digest
from surgphase.core.timeline import Stretch, merged
from surgphase.errors import UserError
from surgphase.pipeline.manifests import Labelled
from surgphase.video.preprocessing import Framer, Pixels, Size
from surgphase.video.sampling import next_sample
from surgphase.video.stills import Still, Stills
lazy from surgphase.cache.features import feature_path, read_features
lazy from surgphase.models.backbone.cnn import CNN, Embedder
lazy from surgphase.pipeline.last_teacher import read_teacher

MARGIN = 2  # Seconds. A camera on its way through a port shows the theatre at the far end.
BLURRED_SIDE = 8  # Pixels that are left of the longer side: too few for a face or a name
ALIKE = 8  # Out of 255: the mean difference up to which two blurred pictures show the same scene
JUDGED_SIDE = 640
_ROUNDING = 0.002  # Some containers count in milliseconds.

SURVEYED, SURVEY_SIDE = 36, 960  # The frames in which the field and lettering are sought
LIT, LIT_SHARE = 24, 0.1  # The field is brighter than this, out of 255, in this share of them.
FROZEN = 0.5  # One that differs from the one before by no more, on average, does not count.
EDGE = 20  # The least contrast of a letter
# A letter's edges stand for this many seconds, which is longer than a camera mostly rests, but for
# no smaller and no larger a share of the recording than these.
RESTING, STANDING = 120, (0.4, 0.75)
WHITE, BLACK = 200, 12
NOISE = 8  # By which compression changes a pixel that stands still
MOVING = 0.4  # The share of a moving scene that changes by more from one such frame to the next

Plane = NDArray[np.bool_]
Veil = Literal["", "marked", "outside", "unsearched"]


def with_margin(outside: Iterable[Stretch], fps: float) -> list[Stretch]:
    """All that may show the outside views which were found in samples at `fps`, in order.

    The camera may have left at any time since the sample before.
    """
    return merged(Stretch(max(0, s.start - 1 / fps - MARGIN), s.end + MARGIN) for s in outside)


def _meets(stretches: Iterable[Stretch], start: float, end: float) -> bool:
    return any(each.start < end - _ROUNDING and start + _ROUNDING < each.end for each in stretches)


@dataclass(frozen=True)
class Detector:
    judge: Callable[[Iterator[bytes]], Sequence[bool]]  # Which of these JPEGs are outside views
    sampled: Callable[[Operation], Sequence[bool]]  # The same for its samples, if they are cached
    settings: VideoSettings
    key: str


def read_detector(settings: VideoSettings) -> Detector | None:
    """The teacher's, on the features of its CNN. Raises UserError if it cannot be used."""
    if not (workspace.CNN.exists() and workspace.TEACHER.exists()):
        return None
    cnn, teacher = CNN.read(workspace.CNN), read_teacher()
    embedder = cache(lambda: Embedder(cnn))

    @torch.inference_mode()
    def verdicts(rows: torch.Tensor) -> list[bool]:
        return (teacher.outside(rows) > 0).tolist() if len(rows) else []

    def judge(jpegs: Iterator[bytes]) -> list[bool]:
        first = next(jpegs, None)  # Building the CNN takes seconds.
        return verdicts(embedder()(chain([first], jpegs))) if first else []

    def sampled(operation: Operation) -> list[bool]:
        path = feature_path(cnn, operation)
        return verdicts(read_features(path)) if path.exists() else []

    if cnn.architecture.size != settings.size:
        raise UserError(f"video.size in {workspace.PARAMS} has changed. Run `dvc repro cases`.")
    return Detector(judge, sampled, settings, digest([cnn.key, workspace.TEACHER.read_bytes()]))


class Search:
    """For the outside views of one recording, which the pipeline only sampled.

    The detector is slow, so a frame shares the verdict of one within a second that looks the same.
    """

    def __init__(self, detector: Detector, video: Video, run: Labelled | None) -> None:
        facts, fps = video.facts, detector.settings.fps
        same = run and run.entry.operation.reading == facts.reading
        verdicts = detector.sampled(run.entry.operation) if run and same else []
        if run and len(verdicts) != next_sample(run.entry.operation.duration, fps):
            verdicts = []  # They were taken at another rate.
        self._samples, self._fps, self._interval = len(verdicts), fps, 1 / facts.frame_rate
        hits = compress((Stretch(k / fps, k / fps + 1) for k in count()), verdicts)
        self.found = with_margin(hits, 1)
        self.thumbnails: dict[float, Pixels] = {}  # Of the judged frames, by start
        self._starts: dict[int, list[float]] = defaultdict(list)  # The same, by second
        self._judge, self._framer = detector.judge, Framer(detector.settings)

    def look(self, stills: Iterable[Still]) -> None:
        judged: dict[float, Pixels] = {}
        views: list[Stretch] = []

        def unlike() -> Iterator[bytes]:
            for start, end, rgb in stills:
                thumbnail, second = np.asarray(_shrunk(rgb), np.int16), math.floor(start)
                near = (t for k in (-1, 0, 1) for t in self._starts[second + k])
                known = (judged.get(t, self.thumbnails.get(t)) for t in near if abs(t - start) < 1)
                if not any(k is not None and np.abs(k - thumbnail).mean() < ALIKE for k in known):
                    judged[start] = thumbnail.astype(np.uint8)
                    self._starts[second].append(start)
                    if not self._is_sample(start, end):
                        views.append(Stretch(start, max(end, start + 1)))
                        yield self._framer(rgb)

        verdicts = self._judge(unlike())
        self.found = merged([*self.found, *with_margin(compress(views, verdicts), 1)])
        self.thumbnails |= judged  # Only now, so that none counts as judged after an error

    def _is_sample(self, start: float, end: float) -> bool:
        """Whether the last run's features have given this very frame's verdict."""
        k = next_sample(start, self._fps)
        return k < self._samples and k / self._fps + _ROUNDING < min(end, start + self._interval)


class Redaction:
    """For one video as it is marked now. `run` is what the last run made of it, at `fps`."""

    def __init__(self, video: Video, run: Labelled | None, fps: float) -> None:
        self.run, self._unfamiliar = run, bool(run and run.unfamiliar)
        idle = video.timeline.idle if video.timeline else ()
        known = [*(run.outside if run else ()), *(Stretch(each.start, each.end) for each in idle)]
        missed = [each.view for each in video.hidden if each.view]
        self._video, self._certain = video, merged([*known, *missed])
        self._known = with_margin(known, fps)
        self._marked = with_margin(missed, math.inf)
        self.search: Search | None = None
        self.cover: Cover | None = None

    @property
    def key(self) -> str:
        """Changes with the pictures, given one detector."""
        hidden = self._known, self._marked, self._unfamiliar, self._video.recording.masks
        return digest([repr([hidden, self._video.facts])])

    def survey(self, stills: Stills) -> Cover:
        """Raises VideoError."""
        facts, recording = self._video.facts, self._video.recording
        size, times = facts.fitted(SURVEY_SIDE), np.linspace(0, facts.duration, 999, False).tolist()
        times = [each for each in times if not _meets(self._certain, each, each)] or times
        slack = min(facts.duration * len(times) / 999 / SURVEYED / 2, 10)  # It saves decoding.
        times = [times[(2 * k + 1) * len(times) // (2 * SURVEYED)] for k in range(SURVEYED)]

        def work_out() -> str:
            covered = burnt_in([stills(size, time, slack).rgb for time in times], facts.duration)
            return b64encode(zlib.compress(covered.tobytes())).decode()

        question = digest([code_hash(f"{__name__}.burnt_in"), repr([times, facts, recording])])
        packed = Memo(question, recording.parts).answer(work_out)
        return Cover(Image.frombytes("L", size, zlib.decompress(b64decode(packed))))

    def look(self, stills: Iterable[Still]) -> list[Stretch]:
        """At frames, before `veil` is asked about them. Returns their times on screen."""
        spans = []

        def uncertain() -> Iterator[Still]:
            for still in stills:
                spans.append(Stretch(still.start, still.end))
                if not _meets(self._certain, still.start, still.end):
                    yield still

        assert self.search is not None
        self.search.look(uncertain())
        return spans

    def veil(self, start: float, end: float, revealed: bool = False) -> Veil:
        """Why the frame that is on screen for this time is blurred. Empty if it is not."""
        if _meets(self._marked, start, end):
            return "marked"
        if revealed:
            return ""
        if _meets([*self._known, *(self.search.found if self.search else ())], start, end):
            return "outside"
        return "" if self.search and not self._unfamiliar else "unsearched"

    def picture(self, still: Still, veil: Veil) -> Pixels:
        if veil:
            return blurred(still.rgb)
        return self.cover(still.rgb) if self.cover else still.rgb


def _shrunk(rgb: Pixels, size: Size = (BLURRED_SIDE, BLURRED_SIDE)) -> Image.Image:
    return Image.fromarray(rgb).resize(size, Image.Resampling.BOX, reducing_gap=2)


def blurred(rgb: Pixels) -> Pixels:
    """The detail is thrown away, so no filter restores it."""
    height, width, _ = rgb.shape
    across, down = (max(2, round(BLURRED_SIDE * n / max(width, height))) for n in (width, height))
    return np.array(_shrunk(rgb, (across, down)).resize((width, height), Image.Resampling.BICUBIC))


class Cover:
    """Blacks out the same places in pictures of any size."""

    def __init__(self, covered: Image.Image) -> None:
        self._covered = covered.point(lambda value: 255 * bool(value))
        self._kept: dict[Size, Pixels] = {}

    def __call__(self, rgb: Pixels) -> Pixels:
        if (size := (rgb.shape[1], rgb.shape[0])) not in self._kept:
            kept = np.asarray(self._covered.resize(size, Image.Resampling.BOX)) == 0
            self._kept[size] = np.dstack([kept * np.uint8(255)] * 3)
        return rgb & self._kept[size]


def burnt_in(pictures: Sequence[Pixels], seconds: float) -> Plane:
    """From frames all over a recording: what lies outside the field, or may be an overlay."""
    moved = (
        np.abs(b[::4].astype(np.int16) - a[::4]).mean() > FROZEN for a, b in pairwise(pictures)
    )
    pictures = list(compress(pictures, [True, *moved]))
    share = float(np.clip(RESTING / seconds, *STANDING))
    sideways = _lettering([each.swapaxes(0, 1) for each in pictures], share, 5).T
    field = _field(pictures)
    return ~field | _lettering(pictures, share, 3) | sideways | _opaque(pictures, field)


def _differ(a: Pixels, b: Pixels, by: int) -> Plane:
    red, green, blue = np.moveaxis(np.maximum(a, b) - np.minimum(a, b) > by, -1, 0)
    return np.asarray(red | green | blue)


def _field(pictures: Sequence[Pixels]) -> Plane:
    """The convex hull of the largest lit region, and of any that is nearly as large."""
    corners = np.concatenate([each[[0, 0, -1, -1], [0, -1, 0, -1]] for each in pictures])
    margins, colour = [np.zeros_like(pictures[0])], np.median(corners, 0).astype(np.uint8)
    if colour.max() > LIT and _differ(corners, colour, NOISE).mean() < 0.3:
        margins.append(margins[0] + colour)
    lit = np.mean([np.all([_differ(each, m, LIT) for m in margins], 0) for each in pictures], 0)
    height, width = lit.shape
    regions, found = ndimage.label(ndimage.grey_opening(lit >= LIT_SHARE, max(3, height // 20)))
    areas, hulls = np.bincount(regions.ravel())[1:], Image.new("1", (width, height), not found)
    for number in np.flatnonzero(areas >= areas.max(initial=0) / 2) + 1:
        region = ndimage.maximum_filter(regions == number, 2 * (height // 60) + 3)
        rim = np.argwhere(region & ~ndimage.binary_erosion(region))[:, ::-1]
        ImageDraw.Draw(hulls).polygon(rim[ConvexHull(rim).vertices].ravel().tolist(), 1)
    return np.array(hulls)


def _opaque(pictures: Sequence[Pixels], field: Plane) -> Plane:
    """What never changes and has sharp edges, such as a photograph, if the scene around moves."""

    def changing(lag: int) -> NDArray[np.float64]:
        pairs = zip(pictures, [*pictures[lag:], *pictures[:lag]], strict=True)
        return np.asarray(np.mean([_differ(a, b, NOISE) for a, b in pairs], 0))

    unit, covered = max(3, len(field) // 30), np.zeros_like(field)
    inner, changes = ndimage.minimum_filter(field, 2 * unit + 1, mode="constant"), changing(1)
    if changes[inner].sum() <= MOVING * inner.sum():
        return covered
    still = inner & (np.maximum(changes, changing(len(pictures) // 2)) < 0.15)
    mean = sum(each.astype(np.float32) for each in pictures) / len(pictures)
    sharp = ndimage.morphological_gradient(mean, (3, 3, 1)).max(2) > 2 * EDGE
    regions = ndimage.label(ndimage.maximum_filter(still, 3))[0]
    for number, box in enumerate(ndimage.find_objects(regions), 1):
        own, within = (
            regions[box] == number,
            sharp[box][unit // 2 : -unit // 2, unit // 2 : -unit // 2],
        )
        plain = within.size and not within.any()  # A box of one colour tells nothing.
        if not plain and (own & still[box] & sharp[box]).sum() >= unit / 2:
            covered[box] = True  # Its outline could be read.
    return np.asarray(ndimage.maximum_filter(covered, unit | 1))


def _lettering(pictures: Sequence[Pixels], share: float, strokes: int) -> Plane:
    """Rows of at least so many strokes whose edges stay put while the scene behind them moves.

    The rim of the field and of a plain patch stay put too, but have no such neighbours.
    """
    unit = max(5, min(pictures[0].shape[:2]) // 40)  # About the height of small print
    counts = np.zeros((2, *pictures[0].shape), np.uint8)  # Of rising and of falling edges
    for each in pictures:
        gradient = each[:, 2:].astype(np.int16) - each[:, :-2]
        counts[0, :, 1:-1] += gradient > EDGE
        counts[1, :, 1:-1] += gradient < -EDGE
    # White or black letters have edges only now and then where the scene is mostly the same.
    channels = ([*each.transpose(2, 0, 1)] for each in pictures)
    extreme = [(np.minimum.reduce(c) > WHITE, np.maximum.reduce(c) < BLACK) for c in channels]
    steady = ndimage.maximum_filter(np.mean(extreme, 0).max(0) > 0.9, (1, 3))
    needed = np.where(steady, 0.1, share)[..., None]
    edges = counts >= needed * len(pictures)
    begins = (edges & ~np.roll(edges, 1, 2)).astype(np.float32)
    crossings = 6 * unit * ndimage.uniform_filter(begins, (1, 3, 6 * unit, 1))
    dense = crossings.min(0).max(2) > strokes - 0.5
    # Beside them may lie a lone letter, or the digits of a running clock.
    near = ndimage.maximum_filter(dense, (2 * unit + 1, 6 * unit + 1))
    grown = near & ndimage.maximum_filter(edges.any((0, 3)), (3, 2 * unit + 1))
    return np.asarray(ndimage.maximum_filter(grown, (unit | 1, 2 * unit + 1)))
