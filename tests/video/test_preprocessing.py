from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from timed_videos import number_in, picture, recording, settings, write_video

from surgphase.video.decode.reader import probe, sample
from surgphase.video.preprocessing import Framer, pixels


def scene(seed, width=240, height=180):
    """Smooth, bright and different for each seed."""
    coarse = np.random.default_rng(seed).integers(70, 230, (4, 5, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height)))


def barred(rgb, left=40, top=0, right=40, bottom=0, black=0):
    return np.pad(rgb, ((top, bottom), (left, right), (0, 0)), constant_values=black)


def framed(frames, **video):
    framer = Framer(settings(size=64, **video))
    return [pixels(framer(frame)).astype(int) for frame in frames]


def distance(picture, rgb):
    return np.abs(picture - np.array(Image.fromarray(rgb).resize((64, 64)))).mean()


def first_picture(path, **video):
    return pixels(next(sample(recording(path), settings(size=64, **video))).jpeg).astype(int)


@pytest.mark.parametrize(
    "bars", [(0, 0, 0, 0), (40, 0, 40, 0), (0, 30, 0, 30), (90, 20, 10, 45), (40, 0, 40, 0, 16)]
)
def test_a_scene_looks_alike_behind_any_bars(bars):
    for seed, seen in enumerate(framed(barred(scene(seed), *bars) for seed in range(4))):
        assert distance(seen, scene(seed)) < 4


def test_the_endoscope_circle_is_cropped_and_a_caption_ignored():
    y, x = np.ogrid[:180, :320]
    frame = scene(0, 320) * (np.hypot(x - 170, y - 90) < 110)[..., None]
    circle = frame[:, 60:280].copy()
    frame[8:20, 5:45] = 255
    assert distance(framed([frame])[0], circle) < 7


def test_cropping_can_be_turned_off():
    assert distance(framed([barred(scene(0))], crop_border=False)[0], barred(scene(0))) < 4


def half_dark(seed):
    rgb = scene(seed)
    rgb[:, :130] = 5
    return barred(rgb)


@pytest.mark.parametrize(
    "opening",
    [
        [np.zeros((180, 320, 3), np.uint8)] * 50,
        [np.full((180, 320, 3), (0, 0, 200), np.uint8)] * 50,
        [scene(99, 320)] * 50,
        [barred(scene(seed, 20, 20), 150, 80, 150, 80) for seed in range(50)],
        [half_dark(seed) for seed in range(5)],
    ],
    ids=["black", "no signal", "title", "spot of light", "shadow"],
)
def test_an_odd_opening_does_not_spoil_the_crop(opening):
    seen = framed([*opening, *(barred(scene(seed)) for seed in range(5))])
    assert distance(seen[-1], scene(4)) < 4


def test_shadows_darkness_and_flashes_leave_the_crop_where_it_is():
    frames = [barred(scene(seed)) for seed in range(20)]
    frames += [half_dark(seed) for seed in range(40)]
    frames += [barred(scene(seed) // 10) for seed in range(400)]
    frames[10] = scene(10, 320)
    for frame, seen in zip(frames, framed(frames), strict=True):
        assert distance(seen, frame[:, 40:280]) < 4


def test_the_crop_follows_a_lasting_change_of_zoom():
    frames = [barred(scene(seed, 160), 80, 0, 80, 0) for seed in range(40)]
    frames += [barred(scene(seed)) for seed in range(12)]
    assert distance(framed(frames)[-1], scene(11)) < 4


def test_real_footage_looks_alike_behind_more_bars(real_data):
    with av.open(real_data / "cholec6/videos/video02.mp4") as container:
        frames = [
            f.to_ndarray(format="rgb24")
            for f, _ in zip(container.decode(video=0), range(40), strict=False)
        ]
    plain, boxed = framed(frames), framed(barred(frame, 90, 20, 70, 20) for frame in frames)
    assert np.abs(np.subtract(plain, boxed)).mean() < 6


@pytest.mark.parametrize("axis", [0, 1])
def test_fine_detail_does_not_alias(axis):
    stripes = np.where(np.indices((700, 900, 3))[axis] % 2, 220, 60).astype(np.uint8)
    assert np.abs(framed([stripes])[0][1:-1, 1:-1] - 140).max() < 4


def test_tiny_and_strided_arrays():
    assert framed([barred(scene(0, 3, 1), 1, 0, 1, 0)])[0].shape == (64, 64, 3)
    assert distance(framed([scene(0)[:, :, ::-1]])[0], scene(0)[:, :, ::-1]) < 4


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_rotated_pictures_are_set_upright(tmp_path, turns, mirrored):
    stored = np.rot90(barred(scene(0))[:, :: -1 if mirrored else 1], -turns).copy()
    path = write_video(
        tmp_path / "a.mp4",
        2,
        draw=lambda _: stored,
        prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    assert distance(first_picture(path), scene(0)) < 5
    facts = probe(recording(path), settings())
    assert (facts.width, facts.height) == (320, 180)


def test_anamorphic_pictures(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = write_video(tmp_path / "a.mp4", 2, draw=lambda _: scene(0, 120), prepare=widen)
    assert distance(first_picture(path), scene(0)) < 5
    assert probe(recording(path), settings()).width == 240


def test_an_interlaced_frame_shows_one_moment(tmp_path):
    def woven(_):
        rgb = picture(0b0101010101, 160, 96)
        rgb[1::2] = picture(0b1010101010, 160, 96)[1::2]
        return rgb

    path = write_video(tmp_path / "a.ts", 3, draw=woven, options={"flags": "+ildct+ilme"})
    jpeg = next(sample(recording(path), settings())).jpeg
    assert number_in(jpeg) == 0b0101010101
    assert np.ptp(pixels(jpeg)[8]) > 110


@pytest.mark.parametrize("bars", [0, 16])
@pytest.mark.parametrize(
    ("pix_fmt", "depth"), [("yuv420p", 8), ("yuv444p", 8), ("yuv444p10le", 10)]
)
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("tag", "kr", "kb"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)])
def test_colours_follow_the_stream_tags(tmp_path, tag, kr, kb, full_range, pix_fmt, depth, bars):
    red, green, blue = colour = np.array([200, 60, 40])
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    yuv = np.array([luma, (blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)])
    black = np.array([0 if full_range else 16, 128, 128])
    yuv = yuv * (1 if full_range else np.array([219, 224, 224]) / 255) + black
    planes = np.empty((3, 64, 64))
    planes[:], planes[:, :, :bars] = yuv[:, None, None], black[:, None, None]
    planes = (planes * 2 ** (depth - 8)).round().astype(np.uint8 if depth == 8 else np.uint16)
    frame = av.VideoFrame(64, 64, pix_fmt)
    for plane, values in zip(frame.planes, planes, strict=True):
        plane.update(values[:: 64 // plane.height, :: 64 // plane.width].copy())
    with av.open(tmp_path / "a.mkv", "w") as output:
        stream = output.add_stream("libx264", 25, width=64, height=64, pix_fmt=pix_fmt)
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, 1 + full_range
        output.mux(stream.encode(frame) + stream.encode())
    assert np.abs(first_picture(tmp_path / "a.mkv")[8:-8, 8:-8] - colour).max() <= 3
