"""Clips as FFmpeg's own tools read them."""

import json
import shutil
import subprocess
from fractions import Fraction

import numpy as np
import pytest
from redacting import frames, number
from timed_videos import recording, settings, write_video

from surgphase.archive.operations import Video
from surgphase.clips.footage import Excerpt, clip_rate, write_clip
from surgphase.core.timeline import Segment, Stretch, Timeline
from surgphase.redaction import Detector, Redaction
from surgphase.video.decode.reader import probe

SDR = "setparams=colorspace=smpte170m:color_primaries=bt709:color_trc=bt709:range=tv"
LABELS = Timeline((Segment(0, 2, "Open"), Segment(2, 5, "胆嚢 =Cut"), Segment(5.4, 99, "Close")))


def cut(path, parts, stretches):
    parts, video = recording(*parts), settings()
    source, blind = (
        Video(parts, probe(parts, video), "train", None, ""),
        Detector(none, None, video, ""),
    )
    excerpt = Excerpt(
        source, video, Redaction(source, None, 1), blind, stretches, clip_rate(source)
    )
    write_clip(path, [excerpt], excerpt.titles(LABELS))
    return excerpt.seconds


def none(jpegs):
    return [False for _ in jpegs]


def tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip("FFmpeg is not installed")
    return subprocess.check_output([name, "-v", "error", *map(str, arguments)])


def test_a_clip_holds_its_frames_and_chapters_and_nothing_else(tmp_path):
    def sign(stream):
        stream.metadata["handler_name"] = stream.container.metadata["title"] = "Jane Doe"

    first = write_video(tmp_path / "a.mp4", 100, sound=4, prepare=sign)
    second = write_video(tmp_path / "b.mkv", 100, first=100)
    assert b"Jane Doe" in first.read_bytes()
    clip, wanted = tmp_path / "clip.mp4", [Stretch(1, 2.4), Stretch(3.8, 6)]
    assert cut(clip, [first, second], wanted) == 3.6
    assert list(map(number, frames(clip))) == [*range(25, 60), *range(95, 150)]
    assert b"Jane" not in clip.read_bytes()

    shown = ["-show_streams", "-show_chapters", "-show_format", "-of", "json"]
    found = json.loads(tool("ffprobe", *shown, clip))
    video, chapters = found["streams"]
    assert (video["codec_name"], video["pix_fmt"]) == ("h264", "yuv420p")
    assert chapters["codec_type"] == "data"
    assert found["format"]["tags"].keys() == {"major_brand", "minor_version", "compatible_brands"}
    assert [(float(c["start_time"]), c["tags"]["title"]) for c in found["chapters"]] == [
        (0, "Open"),
        (1, "胆嚢 =Cut"),
        (2.6, "no operation"),
        (3, "Close"),
    ]


@pytest.mark.parametrize(("rate", "expected"), [(50, [0, 2, 4, 6]), ("1/2", [0, 0, 1, 1])])
def test_odd_rates_become_ones_that_players_take(tmp_path, rate, expected):
    source = write_video(tmp_path / "a.mp4", 8, rate=Fraction(rate))
    cut(tmp_path / "clip.mp4", [source], [Stretch(0, 4)])
    assert list(map(number, frames(tmp_path / "clip.mp4")))[:4] == expected


@pytest.mark.parametrize("turn", [0, 90])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "yuv422p10le"])
def test_it_looks_as_ffmpeg_shows_the_source(tmp_path, turn, pix_fmt):
    colours = np.array([[[200, 30, 40], [30, 180, 60]], [[20, 40, 220], [240, 240, 240]]], np.uint8)
    source = write_video(
        tmp_path / "a.mp4",
        3,
        draw=lambda _: colours.repeat(32, 0).repeat(48, 1),
        pix_fmt=pix_fmt,
        prepare=lambda stream: stream.set_display_rotation(turn),
    )
    cut(clip := tmp_path / "clip.mp4", [source], [Stretch(0, 0.1)])
    raw = ["-frames:v", 1, "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    ours, theirs = (np.frombuffer(tool("ffmpeg", "-i", p, *raw), np.uint8) for p in (clip, source))
    assert np.abs(ours.astype(int) - theirs).mean() < 4


@pytest.mark.parametrize(
    ("size", "filters"),
    [
        ("1280x720", "scale=out_color_matrix=bt709,format=yuv420p,setparams=colorspace=unknown"),
        ("192x144", f"{SDR},zscale=p=2020:t=arib-std-b67:m=2020_ncl:npl=203,format=yuv420p10le"),
        ("192x144", f"{SDR},zscale=p=2020:t=smpte2084:m=2020_ncl:npl=203,format=yuv420p10le"),
    ],
    ids=["untagged HD", "HLG", "PQ"],
)
def test_a_red_patch_keeps_its_colour(tmp_path, size, filters):
    source, clip = tmp_path / "a.mov", tmp_path / "clip.mp4"
    tool("ffmpeg", "-f", "lavfi", "-i", f"color=0xC03040:{size}:d=0.2", "-vf", filters, source)
    cut(clip, [source], [Stretch(0, 0.1)])
    patch = tool("ffmpeg", "-i", clip, "-vf", "format=rgb24,crop=1:1", "-f", "rawvideo", "-")
    assert list(patch[:3]) == pytest.approx([192, 48, 64], abs=4)
    tags = ["-show_entries", "stream=color_space,color_transfer,color_primaries", "-of", "csv=p=0"]
    assert tool("ffprobe", *tags, "-select_streams", "v", clip).split() == [b"bt709,bt709,bt709"]
