"""From a decoded frame to what a player shows: standard colours, and the recording's shape.

Most frames need nothing, and pass untouched. Rotation, fields and the shape of pixels are left to
whoever scales the frame.
"""

import errno
import math
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import av.filter
import numpy as np

from surgphase.video.recording import Unusable, check_size

# H.273's numbers for matrices, primaries and transfer functions
_UNTAGGED, _BT2020, _P3, _PQ, _HLG = 2, 9, 12, 16, 18
_TO_BT709 = {  # Of linear red, green and blue
    _BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    _P3: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}
_WHITE = 203  # BT.2408's reference white, in cd/m²
_KNEE = 0.75  # Of that white. Brighter light is compressed into the range that is left.
_NODES = 49  # Along each edge of the colour table
_SAME_SHAPE = 1.03  # Standards round: 720x576 at 12:11 is 2.3% wider than 4:3.


def colour_faults(frame: av.VideoFrame) -> list[str]:
    """Why its colours would be wrong if they were converted by its matrix alone."""
    yuv = len(frame.format.components) > 2 and not frame.format.is_rgb
    untagged = yuv and frame.colorspace == _UNTAGGED
    faults = {
        "untagged HD": untagged and (frame.width >= 1280 or frame.height >= 720),
        "HDR": frame.color_trc in (_PQ, _HLG),
        "wide gamut": frame.color_primaries in _TO_BT709,
    }
    return [fault for fault, found in faults.items() if found]


def shown_size(frame: av.VideoFrame, pixel_aspect: float) -> tuple[int, int]:
    """Upright, and in square pixels."""
    width, height = round(frame.width * pixel_aspect), frame.height
    return (height, width) if round(frame.rotation / 90) % 2 else (width, height)


def same_shape(one: float, other: float) -> bool:
    return max(one / other, other / one) < _SAME_SHAPE


class Display:
    """For the frames of one recording. The first one sets its shape."""

    def __init__(self) -> None:
        self._shape = 0.0
        self._layout: object = None
        self._graph: av.filter.Graph | None = None

    def __call__(self, frame: av.VideoFrame, pixel_aspect: float) -> av.VideoFrame:
        tags = frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries
        layout = frame.width, frame.height, frame.rotation, pixel_aspect, frame.format.name, tags
        try:
            if layout != self._layout:
                bars = self._bars(frame, pixel_aspect)
                self._graph = _graph(frame, bars) if bars or colour_faults(frame) else None
                self._layout = layout
            if self._graph is None:
                return frame
            self._graph.vpush(frame)
            return self._graph.vpull()
        except av.FFmpegError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOSYS):
                raise
            raise Unusable("has colours that cannot be converted. Export it in BT.709.") from None

    def _bars(self, frame: av.VideoFrame, pixel_aspect: float) -> tuple[int, int] | None:
        """Its size with the bars that give it the recording's shape, if it has another."""
        power = -1 if round(frame.rotation / 90) % 2 else 1
        shape = frame.width * pixel_aspect / frame.height
        self._shape = self._shape or shape**power
        if same_shape(shape, self._shape**power):
            return None
        wider = self._shape**power / shape
        sides = frame.width * max(wider, 1), frame.height / min(wider, 1)
        width, height = (4 * math.ceil(round(side) / 4) for side in sides)  # Whole chroma samples
        check_size(width, height)
        return width, height


def _graph(frame: av.VideoFrame, bars: tuple[int, int] | None) -> av.filter.Graph:
    faults, graph = colour_faults(frame), av.filter.Graph()
    graph.threads = 1
    source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
    nodes = [
        graph.add("buffer", f"{source}:colorspace={frame.colorspace}:range={frame.color_range}")
    ]
    if frame.colorspace == _UNTAGGED and faults:
        wide = "HDR" in faults or frame.color_primaries == _BT2020
        nodes.append(graph.add("setparams", colorspace="bt2020nc" if wide else "bt709"))
    with TemporaryDirectory() as folder:
        if {"HDR", "wide gamut"}.intersection(faults):
            (table := Path(folder, "sdr.cube")).write_text(
                _colour_table(frame.color_trc, frame.color_primaries)
            )
            nodes += [
                graph.add("scale", flags="bilinear+accurate_rnd+full_chroma_int"),
                graph.add("format", "gbrp12le"),
                graph.add("lut3d", file=str(table)),
                graph.add("setparams", color_trc="bt709", color_primaries="bt709"),
                graph.add("format", "rgb24"),
            ]
        if bars:
            nodes.append(graph.add("pad", "{}:{}:-1:-1".format(*bars)))
        graph.link_nodes(*nodes, graph.add("buffersink")).configure()
    return graph


@cache
def _colour_table(transfer: int, primaries: int) -> str:
    """To SDR BT.709, as a .cube file. swscale's own mapping takes seconds to start, and is dull."""
    signal, high = np.linspace(0, 1, _NODES), transfer in (_PQ, _HLG)
    if transfer == _PQ:  # BT.2100, table 4
        power = signal ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
        light = 10000 * ratio ** (8192 / 1305) / _WHITE
    elif transfer == _HLG:  # Table 5 at 1,000 cd/m², with the gamma on each colour as in zimg
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = 1000 * np.where(signal <= 0.5, signal**2 / 3, upper) ** 1.2 / _WHITE
    else:
        light = signal**2.4
    matrix = _TO_BT709.get(_BT2020 if primaries == _UNTAGGED else primaries, np.eye(3))
    blue, green, red = np.meshgrid(light, light, light, indexing="ij")
    rgb = np.maximum(np.stack([red, green, blue], -1).reshape(-1, 3) @ np.transpose(matrix), 0)
    if high:  # All three by one factor, which keeps the hue.
        excess = np.maximum(rgb.max(1, keepdims=True) - _KNEE, 0)
        rgb *= (_KNEE + (1 - _KNEE) * excess / (1 - _KNEE + excess)) / (_KNEE + excess)
    rows = (np.minimum(rgb, 1) ** (1 / 2.4)).round(4).tolist()
    return f"LUT_3D_SIZE {_NODES}\n" + "".join(f"{r} {g} {b}\n" for r, g, b in rows)
