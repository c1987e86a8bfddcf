from pathlib import Path

import pytest
from PIL import Image
from timed_videos import number_in, picture, recording, settings, write_tracks, write_video

from surgphase.archive.identity import content_id
from surgphase.archive.inventory import take_inventory
from surgphase.cache.pictures import Frames, cached_frames, decode_all, frames_path, pictures
from surgphase.config.params import make_params
from surgphase.video.recording import Recording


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


def test_pictures_and_features_of_another_track_are_not_reused():
    """Earlier releases took the larger track, and filed it as any plain video."""
    tracks = [{"number": 1, "size": (192, 144)}, {"number": 2, "size": (256, 144)}]
    path = write_tracks(Path("data/videos/op.mkv").absolute(), tracks)
    params = make_params(video={"size": 40, "fps": 1})
    cached_frames(content_id([path]), Recording("op", (path,), 2), params.video)
    keys = {frames_path("", params.video).name.split("-")[0]}
    for cell, number in [("", 1), ("2", 2)]:
        Path("data/videos.csv").write_text(f"video,video_track\nop,{cell}\n")
        found, ids = take_inventory(params)
        assert bool(found.remarks) == (not cell)
        [entry] = decode_all([found.videos[0].entry(ids["op"])], params.video, params.cluster)
        assert set(map(number_in, pictures(entry.operation, params.video))) == {number}
        keys.add(entry.operation.pictures)
    assert len(keys) == 3
