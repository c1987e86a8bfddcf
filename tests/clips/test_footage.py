"""Clips as FFmpeg's own tools read them."""

import json
import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from timed_videos import BITS, picture, recording, settings, write_video

from surgphase.archive.operations import Video
from surgphase.clips.footage import Footage
from surgphase.core.timeline import Segment, Stretch, Timeline
from surgphase.video.decode.reader import probe
from surgphase.video.preprocessing import pixels

LABELS = Timeline((Segment(0, 2, "Open"), Segment(2, 5, "胆嚢 =Cut"), Segment(5.4, 99, "Close")))


def footage(*parts):
    parts, video = recording(*parts), settings(crop_border=False)
    return Footage(Video(parts, probe(parts, video), "train", None, ""), video)


def frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def number(rgb):
    stripes = rgb[8, ((np.arange(BITS) + 0.5) * rgb.shape[1] / BITS).astype(int), 1]
    return int((stripes > 135) @ (1 << np.arange(BITS)))


def is_sharp(rgb):
    return np.abs(np.diff(rgb[-8:, :, 1].astype(int))).mean() > 8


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
    assert footage(first, second).write(clip, wanted, [], LABELS) == (3.6, 0)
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
    source = footage(write_video(tmp_path / "a.mp4", 8, rate=Fraction(rate)))
    source.write(tmp_path / "clip.mp4", [Stretch(0, 4)], [], LABELS)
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
    footage(source).write(clip := tmp_path / "clip.mp4", [Stretch(0, 0.1)], [], LABELS)
    raw = ["-frames:v", 1, "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    ours, theirs = (np.frombuffer(tool("ffmpeg", "-i", p, *raw), np.uint8) for p in (clip, source))
    assert np.abs(ours.astype(int) - theirs).mean() < 4


def test_every_frame_near_an_outside_view_is_judged_and_blurred(tmp_path):
    """The pipeline knows of one view. Single frames trail it, and another falls between samples."""
    outside = {*range(50, 60), 93, 127, *range(303, 314)}

    def draw(index):
        rgb = picture(index)
        rgb[..., 2] = 255 * (index in outside)
        return rgb

    judged = []

    def detector(jpegs):
        judged.extend(verdicts := [pixels(each)[..., 2].mean() > 128 for each in jpegs])
        return np.array(verdicts, bool)

    source, whole = footage(write_video(tmp_path / "a.mp4", 500, rate=10, draw=draw)), [(0, 50)]
    hidden = source.outside_views(whole, [Stretch(5, 6)], detector)
    _, blurred = source.write(tmp_path / "clip.mp4", whole, hidden, LABELS)
    sharp = {index for index, rgb in enumerate(frames(tmp_path / "clip.mp4")) if is_sharp(rgb)}
    assert not {each + step for each in outside for step in range(-19, 20)} & sharp
    assert sharp >= {*range(15), *range(155, 275), *range(345, 500)}
    assert len(sharp) == 500 - round(10 * blurred)
    assert len(judged) < 200
