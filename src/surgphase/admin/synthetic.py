"""Synthetic operations as real video files, for the demo, tests and benchmarks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageColor, ImageDraw, ImageFilter

from surgphase.core import workspace
from surgphase.core.files import atomic, write_text
from surgphase.core.progress import progress
from surgphase.core.tables import csv_text
from surgphase.core.timeline import NO_OPERATION, Segment, Stretch, Timeline

FRAME_RATE = 4
USELESS_SHARE = 0.12
IDLE_SHARE = 0.15


# The relative lengths of the phases, repeated for a longer list.
PACE = (1.0, 2.4, 1.0, 2.0)


# The colour of the instrument's head, and its length and width in picture heights, for each look.
HEADS = (
    ((225, 225, 230), 0.22, 0.07),
    ((40, 90, 190), 0.20, 0.11),
    ((225, 190, 70), 0.28, 0.14),
    ((235, 240, 225), 0.30, 0.34),
    ((50, 150, 110), 0.36, 0.09),
)
SHAFT = (45, 45, 52)
# A test pattern, from left to right.
BARS = ("silver", "yellow", "cyan", "lime", "magenta", "red", "blue")


def write_archive(
    root: Path,
    phases: Sequence[str],
    *,
    train: int = 3,
    val: int = 0,
    test: int = 3,
    unlabelled: int = 6,
    seconds: float = 180,
    height: int = 144,
    seed: int = 0,
    untrimmed: bool = False,
) -> dict[str, Timeline]:
    """Write the files that are missing, and return every operation's true phases by name.

    `train`, `val` and `test` count annotated operations. They are named `synthetic01` and so on,
    in that order, and the unlabelled ones come last: raising `unlabelled` adds to an archive.
    With `untrimmed`, the first three unlabelled ones are recorded as a theatre would: one with a
    lead-in and a lead-out, one with a withdrawal of the camera, and one that starts late.
    """
    splits = ["train"] * train + ["val"] * val + ["test"] * test
    truth = {}
    for number in progress(range(1, len(splits) + unlabelled + 1), "Making synthetic operations"):
        name = f"synthetic{number:02}"
        rng = np.random.default_rng([seed, number])
        timeline, withdrawals = draw_timeline(phases, seconds, number, rng), []
        length = timeline.segments[-1].end
        match untrimmed and number - len(splits):
            case 1:
                timeline = padded(timeline, math.ceil(length / 4), math.ceil(length / 8))
            case 2:
                withdrawals = [Stretch(round(0.25 * length), round(0.31 * length))]
            case 3:
                timeline = starting_at(timeline, length // 2)
        truth[name] = timeline
        video = root / workspace.VIDEOS / f"{name}.mp4"
        if not video.exists():
            write_video(video, timeline, phases, height, rng, withdrawals)

    listing = list(zip(truth, splits, strict=False))
    tables = {workspace.LISTING: csv_text(["video", "split"], listing)} if listing else {}
    for name, _ in listing:
        rows = [(each.start, each.end, each.phase) for each in truth[name].segments]
        tables[workspace.ANNOTATIONS / f"{name}.csv"] = csv_text(["start", "end", "phase"], rows)
    for path, text in tables.items():
        if not (root / path).exists():
            write_text(root / path, text)
    return truth


def write_video(
    path: Path,
    timeline: Timeline,
    phases: Sequence[str],
    height: int,
    rng: np.random.Generator,
    withdrawals: Sequence[Stretch] = (),
) -> None:
    """An H.264 film of `timeline`, four wide to three high.

    The camera shows the theatre during `withdrawals` and idle time. The first third of a lead-in
    is a test pattern.
    """
    width, height = height * 2 // 3 * 2, height // 2 * 2
    times = np.arange(round(timeline.stated[-1].end * FRAME_RATE), dtype=np.float64) / FRAME_RATE
    shown = np.take(looks(len(phases)), timeline.indices_at(times, phases))
    useless, idle = spells(times, USELESS_SHARE, rng), spells(times, IDLE_SHARE, rng)
    scene = Scene(width, height, rng)
    outside = [*withdrawals, *(Stretch(each.start, each.end) for each in timeline.idle)]
    with atomic(path) as partial, av.open(str(partial), "w", format="mp4") as container:
        options = {"preset": "ultrafast", "crf": "26", "g": str(5 * FRAME_RATE), "threads": "1"}
        stream = container.add_stream("h264", FRAME_RATE, options)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        for time, look, resting, fogged in zip(times, shown, idle, useless, strict=True):
            if time < timeline.segments[0].start / 3:
                picture = scene.test_pattern()
            elif any(start <= time < end for start, end in outside):
                picture = scene.theatre(time)
            else:
                picture = scene.picture(time, look, working=not resting, useless=fogged)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24")))
        container.mux(stream.encode(None))


def draw_timeline(
    phases: Sequence[str], seconds: float, number: int, rng: np.random.Generator
) -> Timeline:
    """About `seconds` of phases in order, in whole seconds.

    Every third operation skips the last phase but one, and every seventh skips the first.
    """
    skipped = set()
    if len(phases) > 3 and number % 3 == 0:
        skipped.add(len(phases) - 2)
    if len(phases) > 3 and number % 7 == 0:
        skipped.add(0)
    kept = [index for index in range(len(phases)) if index not in skipped]
    shares = np.resize(PACE, len(phases))[kept] * rng.lognormal(0, 0.25, len(kept))
    lengths = np.maximum(1, np.round(shares / shares.sum() * seconds * rng.uniform(0.75, 1.25)))
    return Timeline(
        tuple(
            Segment(float(end - length), float(end), phases[index])
            for index, length, end in zip(kept, lengths, lengths.cumsum(), strict=True)
        )
    )


def padded(timeline: Timeline, before: float, after: float) -> Timeline:
    """With these seconds of no operation at either end."""
    moved = [replace(s, start=s.start + before, end=s.end + before) for s in timeline.segments]
    end = moved[-1].end
    idle = Segment(0.0, before, NO_OPERATION), Segment(end, end + after, NO_OPERATION)
    return Timeline(tuple(moved), idle)


def starting_at(timeline: Timeline, start: float) -> Timeline:
    """What a recording shows that is switched on after `start` seconds."""
    kept = (each for each in timeline.segments if each.end > start)
    return Timeline(
        tuple(replace(s, start=max(s.start - start, 0.0), end=s.end - start) for s in kept)
    )


def looks(count: int) -> list[int]:
    """What each phase looks like. Only their order tells phases with the same look apart.

    An operation ends as it began, and its fourth phase resembles its second.
    """
    twins = {count - 1: 0} if count > 2 else {}
    if count > 4:
        twins[3] = 1
    own = [index for index in range(count) if index not in twins]
    return [own.index(twins.get(index, index)) for index in range(count)]


def spells(times: NDArray[np.float64], share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """True over about `share` of the times, in spells of two seconds."""
    slots = (times // 2).astype(np.int64)
    return np.asarray(rng.random(slots[-1] + 1) < share)[slots]


class Scene:
    """One operation's patient, light and optics, which differ from every other's."""

    def __init__(self, width: int, height: int, rng: np.random.Generator) -> None:
        self.size = width, height
        self.tissue = _tissue(2 * width, rng)
        self.light = _light(width, height, rng)
        self.phases = rng.uniform(0, 2 * math.pi, 6)
        self.speeds = rng.uniform(0.6, 1.4, 6) * [0.11, 0.17, 0.9, 1.3, 0.5, 0.7]

    def picture(self, time: float, look: int, *, working: bool, useless: bool) -> Image.Image:
        """Only the working instrument shows the phase, and a fogged lens shows nothing."""
        width, height = self.size
        pan_x, pan_y, sway_x, sway_y, hold, turn = np.sin(self.speeds * time + self.phases).tolist()
        left, top = round(width * (1 + pan_x) / 2), round(height * (1 + pan_y) / 2)
        picture = self.tissue.crop((left, top, left + width, top + height))
        if useless:
            fog = Image.new("RGB", self.size, (205, 195, 190) if hold > 0 else (90, 10, 12))
            picture = Image.blend(picture.filter(ImageFilter.BoxBlur(height / 12)), fog, 0.6)
        else:
            grasper = complex(0.36 * width, (0.4 + 0.08 * hold) * height)
            _instrument(picture, grasper, 2.7 + 0.2 * hold, ((150, 150, 155), 0.1, 0.05))
            if working:
                tip = complex((0.5 + 0.07 * sway_x) * width, (0.45 + 0.1 * sway_y) * height)
                angle = 0.6 + 0.3 * turn - 1.3 * (look // len(HEADS))
                _instrument(picture, tip, angle, HEADS[look % len(HEADS)])
        return ImageChops.multiply(picture, self.light)

    def theatre(self, time: float) -> Image.Image:
        """The camera outside the body: a tiled wall and a monitor, above the drapes."""
        width, height = self.size
        tilt, shift, pan_x, pan_y, _, _ = np.sin(self.speeds * time + self.phases).tolist()
        rows, columns = np.mgrid[:height, :width] / height
        x = columns + 0.3 * (tilt * rows + pan_x)
        y = rows - 0.3 * tilt * columns + 0.1 * pan_y
        folds = 0.8 + 0.2 * np.sin(25 * (x + 0.1 * np.sin(5 * y) + shift))
        layers = [
            (np.minimum(x % 0.15, y % 0.15) < 0.02, [110, 120, 135]),  # Joints between tiles.
            (np.maximum(abs(x - 0.6) - 0.1, abs(y - 0.3)) < 0.2, [20, 20, 25]),  # The monitor.
            (np.maximum(abs(x - 0.6) - 0.1, abs(y - 0.3)) < 0.16, [60, 90, 220]),
            (y > 0.7, folds[..., None] * [60, 150, 190]),
        ]
        picture = np.full((height, width, 3), [205.0, 220.0, 235.0])
        for cover, colour in layers:
            picture = np.where(cover[..., None], colour, picture)
        return Image.fromarray(picture.astype(np.uint8))

    def test_pattern(self) -> Image.Image:
        bars = Image.fromarray(np.array([[ImageColor.getrgb(bar) for bar in BARS]], np.uint8))
        return bars.resize(self.size, Image.Resampling.NEAREST)


def _instrument(
    picture: Image.Image,
    tip: complex,
    angle: float,
    head: tuple[tuple[int, int, int], float, float],
) -> None:
    colour, length, width = head
    unit = picture.height * complex(math.cos(angle), math.sin(angle))
    draw = ImageDraw.Draw(picture)

    def taper(
        near: float, far: float, narrow: float, wide: float, fill: tuple[int, int, int]
    ) -> None:
        outline = (near, -narrow), (far, -wide), (far, wide), (near, narrow)
        corners = (tip + unit * complex(along, across / 2) for along, across in outline)
        draw.polygon([(corner.real, corner.imag) for corner in corners], fill)

    taper(length, 1.5, 0.07, 0.22, SHAFT)
    taper(length, 1.5, 0.01, 0.03, (140, 140, 150))
    taper(0, length, width / 2, width, colour)
    taper(0, length / 2, width / 4, 0, SHAFT)


def _tissue(side: int, rng: np.random.Generator) -> Image.Image:
    def noise(cells: int) -> NDArray[np.float32]:
        coarse = Image.fromarray(rng.random((cells, cells), dtype=np.float32))
        return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))[..., None]

    folds = 0.6 * noise(7) + 0.3 * noise(18) + 0.1 * noise(60)
    flesh = np.array([215, 105, 100]) + rng.normal(0, 12, 3)
    layers = [
        ([130, 45, 50], (noise(5) - 0.6) * 12),  # An organ.
        ([235, 195, 115], (0.8 * noise(8) + 0.2 * noise(40) - 0.62) * 10),  # Fat.
        ([150, 25, 35], 0.7 - np.abs(0.85 * noise(12) + 0.15 * noise(40) - 0.5) * 45),  # Vessels.
        ([300, 300, 300], (noise(90) * folds - 0.7) * 14),  # Glints.
    ]
    for colour, cover in layers:
        flesh = flesh + (np.array(colour) - flesh) * np.clip(cover, 0, 1)
    return Image.fromarray(np.clip(flesh * (0.6 + 0.65 * folds), 0, 255).astype(np.uint8))


def _light(width: int, height: int, rng: np.random.Generator) -> Image.Image:
    rows, columns = np.ogrid[:height, :width]
    radius = np.hypot(columns - width / 2, rows - height / 2) / (width * rng.uniform(0.42, 0.56))
    field = (1 - 0.4 * radius**2) * np.clip((1 - radius) * 30, 0, 1)
    tint = rng.uniform(215, 255, 3)
    return Image.fromarray(np.clip(field[..., None] * tint, 0, 255).astype(np.uint8))
