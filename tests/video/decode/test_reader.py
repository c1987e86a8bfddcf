import numpy as np
import pytest
from PIL import ExifTags, Image
from timed_videos import on_screen, picture, recording, sampled_numbers, settings, steady

from surgphase.video.decode.reader import FrameFolder, probe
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


@pytest.mark.parametrize(
    ("suffix", "kind", "white"),
    [
        ("png", "<u2", 65535),
        ("png", "<u2", 4095),
        ("tif", ">u2", 65535),
        ("tif", "<u2", 1023),
        ("tif", "<i4", 65535),
        ("tif", "<f4", 1),
        ("tif", "<f4", 255),
    ],
)
def test_deep_grey_is_scaled_by_one_white_for_all_frames(tmp_path, suffix, kind, white):
    greys = [picture(0)[..., 0] // 20, picture(1)[..., 0]]
    for number, grey in enumerate(greys):
        Image.fromarray((grey / 255 * white).astype(kind)).save(tmp_path / f"{number}.{suffix}")
    folder = FrameFolder(tmp_path, 1)
    for number, grey in enumerate(greys):
        assert np.array_equal(folder.frame_at(number).frame.to_ndarray(), np.dstack([grey] * 3))
    assert folder.facts().reading


def test_deep_grey_whose_zero_is_white(tmp_path):
    for number in (0, 1):
        tags = {ExifTags.Base.PhotometricInterpretation: 0}
        image = Image.fromarray(np.full((8, 8), 55 * 257, np.uint16))
        image.save(tmp_path / f"{number}.tif", tiffinfo=tags)
    assert (FrameFolder(tmp_path, 1).frame_at(0).frame.to_ndarray() == 200).all()


def test_grey_with_no_known_white_is_refused(tmp_path):
    for number in (0, 1):
        Image.fromarray(np.full((8, 8), -500, np.int32)).save(tmp_path / f"{number}.tif")
    with pytest.raises(VideoError, match="outside 0 to 65,535"):
        probe(recording(tmp_path), settings(folder_frame_rate=1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["tif", "png", "bmp", "jpg", "webp"])
def test_any_damage_gives_a_picture_or_a_video_error(tmp_path, suffix):
    path = write_frames(tmp_path, [f"1.{suffix}", f"2.{suffix}"]) / f"1.{suffix}"
    sound, random, refused = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    how = settings(folder_frame_rate=1)
    for _ in range(300):
        data = sound.copy()
        data[random.integers(0, 160, 3)] = random.integers(0, 13, 3)
        data.tofile(path)
        try:
            probe(recording(tmp_path), how)
        except VideoError:
            refused += 1
    assert refused


def test_a_fault_in_pillow_is_not_the_frames(tmp_path, monkeypatch):
    write_frames(tmp_path, ["1.png", "2.png"])
    monkeypatch.setattr(Image, "open", lambda: None)
    with pytest.raises(TypeError):
        probe(recording(tmp_path), settings(folder_frame_rate=1))
