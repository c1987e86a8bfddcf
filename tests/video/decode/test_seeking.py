import math
import os
import random
import signal
from functools import partial

import pytest
from PIL import Image
from timed_videos import number_in, picture, recording, settings, write_video

from surgphase.video.decode import file
from surgphase.video.decode.seeking import Seeker
from surgphase.video.preprocessing import Framer
from surgphase.video.recording import VideoError
from surgphase.video.stills import StillsProcess

FRAMES = 300  # Twelve seconds
PLAIN = settings(crop_border=False, folder_frame_rate=25)


def check(*parts):
    """Leaps, steps and the two ends all give the frame whose number the time implies."""
    seeker, framer = Seeker(recording(*parts), PLAIN), Framer(PLAIN)
    for number in [*random.Random(0).sample(range(FRAMES), 12), *range(140, 165), FRAMES - 1, 0]:
        shown = seeker.frame_at((number + 0.5) / 25)
        assert number_in(framer(shown.frame)) == number
        assert shown.time == pytest.approx(number / 25, abs=0.002) and shown.time >= 0
        following = (number + 1) / 25 if number + 1 < FRAMES else math.inf
        assert seeker.until() == pytest.approx(following, abs=0.002)


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"options": {"x264opts": "open-gop=1"}}),
        ("a.mkv", {"times": [7 + number / 25 for number in range(FRAMES)]}),
        ("a.flv", {}),
        ("a.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.ts", {}),
        ("a.mpg", {"codec": "mpeg2video", "options": {"bf": "2"}}),
        ("a.h264", {}),
        ("a.m2v", {"codec": "mpeg2video", "options": {"bf": "2"}}),
        ("a.mxf", {"codec": "mpeg2video", "options": {"bf": "2"}}),
        ("a.h265", {"codec": "libx265"}),
        ("h264.avi", {}),
    ],
)
def test_each_format(tmp_path, name, how):
    check(write_video(tmp_path / name, FRAMES, **how))


@pytest.mark.parametrize("bframes", [0, 2])
@pytest.mark.parametrize("name", ["a.h264", "a.ts", "a.mp4", "a.mkv", "a.avi", "a.mpg"])
def test_a_gradual_refresh_gives_its_first_picture_long_after_its_keyframe(tmp_path, name, bframes):
    options = {"g": "50", "x264opts": f"intra-refresh=1:scenecut=0:bframes={bframes}"}
    wide = partial(picture, width=640)
    check(write_video(tmp_path / name, FRAMES, options=options, draw=wide))


def test_a_long_transport_stream_is_sought_by_its_timestamps(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "_SPOT_CHECK_FROM_BYTES", 0)
    monkeypatch.setattr(file, "_SPOT_CHECKS", 4)
    monkeypatch.delattr("surgphase.video.decode.seeking._FileSeeker._index")
    check(write_video(tmp_path / "a.ts", FRAMES))


def test_timestamps_that_start_afresh(tmp_path):
    halves = [write_video(tmp_path / f"{first}.ts", 150, first=first) for first in (0, 150)]
    (tmp_path / "a.ts").write_bytes(b"".join(half.read_bytes() for half in halves))
    check(tmp_path / "a.ts")


def test_a_file_and_then_a_folder_of_frames(tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for number in range(150, FRAMES):
        Image.fromarray(picture(number)).save(folder / f"{number}.png")
    check(write_video(tmp_path / "a.mp4", 150), folder)


def test_slack_gives_an_earlier_frame_with_its_own_time(tmp_path):
    seeker = Seeker(recording(write_video(tmp_path / "a.mp4", FRAMES)), PLAIN)
    shown = seeker.frame_at(7.02, slack=1)
    assert 6.02 <= shown.time < 7
    assert number_in(Framer(PLAIN)(shown.frame)) == round(25 * shown.time)


def test_the_process_outlasts_a_bad_file_and_a_crash(tmp_path):
    good, process = recording(write_video(tmp_path / "a.mp4")), StillsProcess()
    (tmp_path / "bad.mp4").write_text("no video")
    with pytest.raises(VideoError, match="not a video"):
        process.still(recording(tmp_path / "bad.mp4"), "", PLAIN, (80, 48), 0, 0)
    os.kill(process.start()[0].pid, signal.SIGKILL)
    with pytest.raises(VideoError, match="crashed"):
        process.still(good, "", PLAIN, (80, 48), 1, 0)
    assert number_in(Framer(PLAIN)(process.still(good, "", PLAIN, (80, 48), 1, 0).rgb)) == 25
    process.close()
