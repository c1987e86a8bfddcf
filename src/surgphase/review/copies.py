"""Small copies that any browser plays. Frame k shows the pipeline's picture at k / RATE."""

from collections.abc import Iterable
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from surgphase.archive.operations import Video
from surgphase.config.sections import VideoSettings
from surgphase.core.files import atomic
from surgphase.core.progress import progress
from surgphase.review.handout import RATE, on_frame
from surgphase.video.decode.child import sample_in_child
from surgphase.video.preprocessing import pixels
from surgphase.video.sampling import Sample

LONGER_SIDE = 640
# A keyframe every five seconds keeps seeking quick. Without B-frames no edit list shifts the start.
_X264 = {"preset": "veryfast", "crf": "28", "g": str(5 * RATE), "bf": "0"}
_BT601 = 6  # H.273's number for these matrix coefficients


def write_copy(video: Video, settings: VideoSettings, path: Path) -> None:
    """Unless `path` holds it already. Raises VideoError."""
    facts = video.facts
    frames = round(on_frame(facts.duration) * RATE)
    with suppress(OSError, av.FFmpegError, IndexError), av.open(path) as earlier:
        if abs(earlier.streams.video[0].frames - frames) <= 1:  # A folder's rate may have changed.
            return
    scale = min(1, LONGER_SIDE / max(facts.width, facts.height))
    width, height = (max(2, 2 * round(side * scale / 2)) for side in (facts.width, facts.height))
    square = {"fps": RATE, "size": max(32, width, height), "crop_border": False}
    samples = sample_in_child(video.recording, settings.model_copy(update=square))
    with closing(samples), atomic(path) as partial:
        _encode(progress(samples, f"Copying {video.name}", frames), width, height, partial)


def _encode(samples: Iterable[Sample], width: int, height: int, path: Path) -> None:
    """The pipeline's pictures are upright but square, so they are stretched back."""
    options = {"movflags": "+faststart", "fflags": "+bitexact"}
    with av.open(path, "w", format="mp4", options=options) as output:
        stream = output.add_stream("libx264", RATE, options=_X264)
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        stream.codec_context.colorspace, stream.codec_context.color_range = _BT601, ColorRange.MPEG
        reformatter = VideoReformatter()
        for number, sample in enumerate(samples):
            frame = reformatter.reformat(
                av.VideoFrame.from_ndarray(pixels(sample.jpeg), "rgb24"),
                width,
                height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU601,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            frame.pts, frame.time_base = number, Fraction(1, RATE)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
