"""The one writer of clips and copies: H.264 in MP4, with nothing in it but the pixels given."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from surgphase.core.files import atomic
from surgphase.video.preprocessing import Pixels, Size

if TYPE_CHECKING:
    from av.container.core import Chapter

CLIP = {"preset": "veryfast", "crf": "23"}
# Frequent keyframes keep seeking quick. Without B-frames no edit list shifts the start.
COPY = {"preset": "veryfast", "crf": "28", "g": "25", "bf": "0"}
_BT709 = 1  # H.273's number for these primaries, this transfer function and this matrix


def write_video(
    path: Path,
    frames: Iterable[tuple[int, Pixels]],
    size: Size,
    rate: Fraction,
    x264: dict[str, str],
    *,
    tick: Fraction | None = None,
    titles: Sequence[str] = (),
    comment: str = "",
) -> None:
    """Each frame comes with its time in ticks, which are `1 / rate` unless another is given.

    `titles` has one for each tick, and each run of them becomes a chapter.
    """
    tick, reformatter = tick or 1 / rate, VideoReformatter()
    options = {"movflags": "+faststart", "fflags": "+bitexact"}
    with atomic(path) as partial, av.open(partial, "w", "mp4", options) as output:
        output.set_chapters(_chapters(titles, tick))
        if comment:
            output.metadata["comment"] = comment
        stream = output.add_stream("libx264", rate, options=x264)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.time_base = *size, "yuv420p", tick
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = ColorRange.MPEG
        for ticks, rgb in frames:
            frame = reformatter.reformat(
                av.VideoFrame.from_numpy_buffer(rgb, "rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            frame.pts, frame.time_base = ticks, tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode())


def _chapters(titles: Sequence[str], tick: Fraction) -> list[Chapter]:
    chapters: list[Chapter] = []
    end = 0
    for number, (title, run) in enumerate(groupby(titles)):
        start, end = end, end + sum(1 for _ in run)
        named = {"title": title}
        chapters.append(
            {"id": number, "start": start, "end": end, "time_base": tick, "metadata": named}
        )
    return chapters
