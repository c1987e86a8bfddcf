import pytest
from PIL import Image
from timed_videos import on_screen, picture, recording, sampled_numbers, settings, steady

from surgphase.video.decode.reader import probe
from surgphase.video.recording import VideoError, VideoFacts


def write_frames(folder, names):
    for number, name in enumerate(names):
        Image.fromarray(picture(number)).save(folder / name)
    return folder


@pytest.mark.parametrize(
    ("pattern", "first", "step"),
    [("{}.png", 0, 1), ("video01_{:06}.JPG", 1, 1), ("frame{}_endo.bmp", 1, 25)],
)
def test_frames_play_in_the_order_of_their_numbers(tmp_path, pattern, first, step):
    write_frames(tmp_path, [pattern.format(first + step * n) for n in range(12)])
    (tmp_path / "notes.txt").touch()
    (tmp_path / f"._{pattern.format(first)}").touch()
    assert sampled_numbers(tmp_path, folder_frame_rate=5) == (on_screen(steady(12, 5), 2.4), 2.4)
    assert probe(recording(tmp_path), settings(folder_frame_rate=5)) == VideoFacts(2.4, 5, 80, 48)


def test_a_missing_frame_shifts_nothing(tmp_path):
    write_frames(tmp_path, ["1.png", "2.png", "5.png", "6.png"])
    assert sampled_numbers(tmp_path, fps=1, folder_frame_rate=1) == ([0, 1, 1, 1, 2, 3], 6)


@pytest.mark.parametrize(
    ("names", "rate", "reason"),
    [
        (["1.png", "2.png"], None, "video.folder_frame_rate"),
        (["a1.png", "a2.png", "b1.png", "b2.png"], 1, "a1.png and b1.png"),
        (["1.png", "01.png"], 1, "same number"),
        (["1.png", "2.png", "900.png"], 1, "only 3 frames"),
        (["1.png", "2.png"], 1e-9, "48 hours"),
        ([], 1, "no numbered frames"),
    ],
)
def test_unclear_folders(tmp_path, names, rate, reason):
    with pytest.raises(VideoError, match=reason):
        probe(recording(write_frames(tmp_path, names)), settings(folder_frame_rate=rate))


def test_a_broken_frame_is_named(tmp_path):
    broken = write_frames(tmp_path, ["1.jpg", "2.jpg"]) / "2.jpg"
    broken.write_bytes(broken.read_bytes()[:900])
    with pytest.raises(VideoError) as refusal:
        sampled_numbers(tmp_path, folder_frame_rate=1)
    assert refusal.value.path == broken
