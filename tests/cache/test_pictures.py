from pathlib import Path

import pytest
from PIL import Image
from timed_videos import picture, recording, settings, write_video

from surgphase.cache.pictures import Frames, cached_frames, frames_path


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_video_file_is_not_decoded_again_for_settings_that_do_not_touch_it():
    path = write_video(Path("a.mp4"))
    first = list(cached_frames("id", recording(path), settings(folder_frame_rate=1)))
    path.unlink()
    for changed in (settings(), settings(folder_frame_rate=5, stall_seconds=3)):
        assert list(cached_frames("id", recording(path), changed)) == first
    assert not frames_path("id", settings(fps=2)).exists()


def test_a_folder_of_frames_is_decoded_again_at_another_rate():
    Path("frames").mkdir()
    for number in range(4):
        Image.fromarray(picture(number)).save(f"frames/{number}.png")
    for rate, duration in [(1, 4), (2, 2)]:
        video = settings(folder_frame_rate=rate)
        assert cached_frames("id", recording(Path("frames")), video).duration == duration
        assert Frames(frames_path("id", video)).duration == duration
