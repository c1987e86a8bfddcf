"""Small copies that any browser plays. Frame k shows the pipeline's picture at k / RATE."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from surgphase.archive.operations import Video
from surgphase.config.sections import VideoSettings
from surgphase.core.files import atomic
from surgphase.core.hashing import digest
from surgphase.core.progress import progress
from surgphase.core.timeline import Stretch, merged
from surgphase.review.handout import RATE, on_frame
from surgphase.video.decode.child import sample_in_child
from surgphase.video.preprocessing import pixels
from surgphase.video.sampling import Sample

LONGER_SIDE = 640
# A keyframe every five seconds keeps seeking quick. Without B-frames no edit list shifts the start.
_X264 = {"preset": "veryfast", "crf": "28", "g": str(5 * RATE), "bf": "0"}
_BT601 = 6  # H.273's number for these matrix coefficients
MARGIN = 2  # Seconds. A camera on its way through a port shows the theatre at the far end.
_BLURRED_SIDE = 8  # Pixels that are left of the longer side: too few for a face or a name


def with_margin(outside: Iterable[Stretch], fps: float) -> list[Stretch]:
    """All that may show the outside views which were found in samples at `fps`, in order.

    The camera may have left at any time since the sample before.
    """
    return merged(Stretch(max(0, s.start - 1 / fps - MARGIN), s.end + MARGIN) for s in outside)


def blurred(frame: av.VideoFrame) -> av.VideoFrame:
    """With the same size, format and time. The detail is thrown away, so no filter restores it."""
    scale = _BLURRED_SIDE / max(frame.width, frame.height)
    width, height = (max(2, round(side * scale)) for side in (frame.width, frame.height))
    small = frame.reformat(width, height, interpolation="AREA", threads=1)
    return small.reformat(frame.width, frame.height, interpolation="BICUBIC", threads=1)


def write_copy(
    video: Video, settings: VideoSettings, path: Path, outside: Iterable[Stretch] = ()
) -> None:
    """With `outside` and its margin blurred, unless `path` holds that. Raises VideoError."""
    facts = video.facts
    frames = round(on_frame(facts.duration) * RATE)
    hidden = with_margin(outside, settings.fps)
    with suppress(OSError, av.FFmpegError, IndexError), av.open(path) as earlier:
        as_long = abs(earlier.streams.video[0].frames - frames) <= 1  # A folder's rate may change.
        if as_long and earlier.metadata.get("comment", "") == _comment(hidden):
            return
    scale = min(1, LONGER_SIDE / max(facts.width, facts.height))
    width, height = (max(2, 2 * round(side * scale / 2)) for side in (facts.width, facts.height))
    square = {"fps": RATE, "size": max(32, width, height), "crop_border": False}
    samples = sample_in_child(video.recording, settings.model_copy(update=square))
    with closing(samples), atomic(path) as partial:
        _encode(progress(samples, f"Copying {video.name}", frames), width, height, hidden, partial)


def _comment(hidden: Sequence[Stretch]) -> str:
    """By which a copy tells what is blurred in it."""
    times = (f"{time:.3f}" for stretch in hidden for time in stretch)
    return f"blurred {digest(times)}" if hidden else ""


def _encode(
    samples: Iterable[Sample], width: int, height: int, hidden: Sequence[Stretch], path: Path
) -> None:
    """The pipeline's pictures are upright but square, so they are stretched back."""
    options = {"movflags": "+faststart", "fflags": "+bitexact"}
    with av.open(path, "w", format="mp4", options=options) as output:
        if hidden:
            output.metadata["comment"] = _comment(hidden)
        stream = output.add_stream("libx264", RATE, options=_X264)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.colorspace, codec.color_range = _BT601, ColorRange.MPEG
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
            if any(start <= sample.time < end for start, end in hidden):
                frame = blurred(frame)
            frame.pts, frame.time_base = number, Fraction(1, RATE)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
