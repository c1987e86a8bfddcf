"""From a decoded frame to the picture that the CNN sees. Training and prediction both come here.

The picture is found within black bars and the endoscope's dark border from the past alone.
"""

import errno
import io
import math
import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import av
import av.filter
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from surgphase.config.sections import VideoSettings
from surgphase.video.recording import Mask, Unusable

Pixels = NDArray[np.uint8]  # [height, width, 3] RGB
Size = tuple[int, int]  # Width and height

GRID = 128
"""The border is found on a thumbnail with this side."""

_BLACK = 24  # The brightest that a border gets, with noise, out of 255.
_BRIGHT = 56
_MEMORY_SECONDS = 300
_MIN_VOTES_KEPT = 30
_SLACK = 2  # An edge that moves by no more cells than this stays where it is.


_JPEG_QUALITY = 92
_SMALLEST_TO_CUT = 32
# FFmpeg widens this filter when it shrinks a picture, so fine detail does not alias. The flags
# keep it from shifting the colours.
_RESIZE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
# FFmpeg is quicker to shrink these planes as they are, and convert the colours afterwards.
_FULL_CHROMA = {"yuv420p": "yuv444p", "yuvj420p": "yuvj444p"}
# The signs of a display matrix's entries a, b, c and d, and how to set such a picture upright.
_UPRIGHT = {
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class Box(NamedTuple):
    """Edges on the thumbnail. Right and bottom are exclusive."""

    left: int = 0
    top: int = 0
    right: int = GRID
    bottom: int = GRID


class Border:
    """Each well-lit, changing frame votes for a box.

    An edge lies as far out as a fifth of the recent votes put it. Shadows only ever shrink a
    vote, so they count for little, while a title or a menu that fills the screen is outvoted.
    """

    def __init__(self, fps: float) -> None:
        self._margins = np.zeros((max(_MIN_VOTES_KEPT, round(_MEMORY_SECONDS * fps)), 4), int)
        self._votes = 0
        self._last_voter = np.zeros((GRID, GRID), np.int16)
        self._settled = np.zeros(4, int)

    def __call__(self, thumbnail: Sequence[NDArray[np.uint8]]) -> Box:
        """`thumbnail`: three planes of [GRID, GRID], the red, green and blue in any order."""
        light = np.maximum(np.maximum(thumbnail[0], thumbnail[1]), thumbnail[2]).astype(np.int16)
        changed = np.count_nonzero(np.abs(light - self._last_voter) > 12) > light.size / 50
        if changed and (margins := _margins(light)):
            self._last_voter = light
            self._margins[self._votes % len(self._margins)] = margins
            self._votes += 1
            recent = self._margins[: self._votes]
            rank = len(recent) // 5
            found = np.partition(recent, rank, axis=0)[rank]
            moved = (np.abs(found - self._settled) > _SLACK) | (self._votes == 1)
            self._settled = np.where(moved, found, self._settled)
        left, top, right, bottom = self._settled.tolist()
        return Box(left, top, GRID - right, GRID - bottom)


def _margins(light: NDArray[np.int16]) -> tuple[int, int, int, int] | None:
    """The dark cells at the left, top, right and bottom; None for a dark or blank frame."""
    if np.count_nonzero(light > _BRIGHT) < light.size / 12 or np.ptp(light) < _BLACK:
        return None
    lit = (light > _BLACK).view(np.uint8)
    left, right = _dark_ends(lit.sum(axis=0, dtype=np.uint8))
    top, bottom = _dark_ends(lit.sum(axis=1, dtype=np.uint8))
    if max(left + right, top + bottom) > GRID * 3 / 4:
        return None
    return left, top, right, bottom


def _dark_ends(lit_cells: NDArray[np.uint8]) -> tuple[int, int]:
    """A line with only a little light, such as a caption or a logo, is still border."""
    picture = lit_cells > lit_cells.max() // 4
    return int(picture.argmax()), int(picture[::-1].argmax())


class Framer:
    """Crops, resizes and sets upright the samples of one recording. Call it with them in order.

    The crop is stretched to a square, so the shape of the source's pixels makes no difference.
    """

    def __init__(self, settings: VideoSettings) -> None:
        self.masks: Sequence[Mask] = ()
        self._settings, self._unmasked = settings, VideoReformatter()
        self._layout: tuple[int, int, int] | None = None
        self._border = Border(self._settings.fps)
        self._upright: Image.Transpose | None = None
        self._cutter: tuple[object, av.filter.Graph] | None = None
        self._thumbnails, self._shrinker, self._pictures = (VideoReformatter() for _ in range(3))

    def __call__(self, frame: av.VideoFrame | NDArray[np.uint8]) -> bytes:
        """`frame`: decoded, or [height, width, 3] RGB. Returns a square JPEG."""
        if isinstance(frame, np.ndarray):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")
        if self.masks:
            frame = av.VideoFrame.from_ndarray(rendered(frame, self.masks, self._unmasked))
        if (layout := (frame.width, frame.height, frame.rotation)) != self._layout:
            self._layout, self._upright = layout, upright(frame)
            self.forget_border()
        box = Box()
        if self._settings.crop_border:
            box = self._border(self._thumbnail(frame))
        if (box != Box() or frame.interlaced_frame) and min(layout[:2]) >= _SMALLEST_TO_CUT:
            frame = self._cut(frame, box)
        image = self._resized(frame)
        if self._upright is not None:
            image = image.transpose(self._upright)
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=_JPEG_QUALITY)
        return jpeg.getvalue()

    def forget_border(self) -> None:
        self._border = Border(self._settings.fps)

    def _thumbnail(self, frame: av.VideoFrame) -> list[NDArray[np.uint8]]:
        planes = _scaled(self._thumbnails, frame, (GRID, GRID), "gbrp", Interpolation.POINT).planes
        return [
            np.ndarray((GRID, GRID), np.uint8, memoryview(plane), strides=(plane.line_size, 1))
            for plane in planes
        ]

    def _resized(self, frame: av.VideoFrame) -> Image.Image:
        side = self._settings.size
        if planar := _FULL_CHROMA.get(frame.format.name):
            frame = _scaled(self._shrinker, frame, (side, side), planar, _RESIZE)
        [plane] = _scaled(self._pictures, frame, (side, side), "rgb0", _RESIZE).planes
        rows = np.frombuffer(memoryview(plane), np.uint8)
        return Image.frombuffer("RGBX", (side, side), rows, "raw", "RGBX", plane.line_size, 1)

    def _cut(self, frame: av.VideoFrame, box: Box) -> av.VideoFrame:
        """The box, without copying it. Of two fields, which show two moments, one is kept."""
        job = (self._layout, frame.format.name, frame.interlaced_frame, box)
        if self._cutter is None or self._cutter[0] != job:
            graph = av.filter.Graph()
            graph.threads = 1
            width, height = box.right - box.left, box.bottom - box.top
            graph.link_nodes(
                graph.add_buffer(
                    width=frame.width,
                    height=frame.height,
                    format=frame.format,
                    time_base=Fraction(1),
                ),
                graph.add("field" if frame.interlaced_frame else "null"),
                graph.add(
                    "crop",
                    x=f"iw*{box.left}/{GRID}",
                    y=f"ih*{box.top}/{GRID}",
                    w=f"iw*{width}/{GRID}",
                    h=f"ih*{height}/{GRID}",
                ),
                graph.add("buffersink"),
            ).configure()
            self._cutter = job, graph
        self._cutter[1].vpush(frame)
        return self._cutter[1].vpull()


def _scaled(
    reformatter: VideoReformatter, frame: av.VideoFrame, size: Size, layout: str, how: Interpolation
) -> av.VideoFrame:
    try:
        return reformatter.reformat(frame, *size, layout, interpolation=how, threads=1)
    except av.FFmpegError as error:
        if error.errno != errno.ENOTSUP:
            raise
        raise Unusable("has colours that cannot be converted. Export it in BT.709.") from None


def rendered(
    frame: av.VideoFrame,
    masks: Sequence[Mask],
    reformatter: VideoReformatter,
    size: Size | None = None,
) -> Pixels:
    """Upright and masked, with one of two fields, and stretched to `size`. The array is new."""
    size = size or (frame.width, frame.height)
    if (turn := upright(frame)) is not None or frame.interlaced_frame:
        whole = _scaled(reformatter, frame, (frame.width, frame.height), "rgb24", _RESIZE)
        image = Image.fromarray(whole.to_ndarray()[:: 1 + frame.interlaced_frame])
        image = image if turn is None else image.transpose(turn)
        rgb = np.array(image.resize(size, Image.Resampling.BILINEAR))
    else:
        rgb = np.array(_scaled(reformatter, frame, size, "rgb24", _RESIZE).to_ndarray(), order="C")
    width, height = size
    for left, top, right, bottom in masks:
        rows = slice(math.floor(top * height), math.ceil(bottom * height))
        rgb[rows, math.floor(left * width) : math.ceil(right * width)] = 0
    return rgb


def pixels(jpeg: bytes) -> NDArray[np.uint8]:
    """[size, size, 3] RGB."""
    return np.array(Image.open(io.BytesIO(jpeg), formats=["JPEG"]))


def upright(frame: av.VideoFrame) -> Image.Transpose | None:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    largest = max(abs(a), abs(b), abs(c), abs(d), 1)
    return _UPRIGHT.get(
        (round(a / largest), round(b / largest), round(c / largest), round(d / largest))
    )
