"""Colours and shapes, as the model and the stills get them."""

import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from timed_videos import recording, settings, write_video

from surgphase.video.decode.reader import probe, sample
from surgphase.video.decode.seeking import Seeker
from surgphase.video.display import Display
from surgphase.video.preprocessing import pixels, upright

PLAIN = settings(fps=1, size=128, crop_border=False)
COLOURS = np.array([[192, 48, 64], [200, 150, 120], [40, 40, 40], [90, 140, 60]], np.uint8)
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")


def patches(path, size, filters, *tags):
    """The colours side by side, converted by ffmpeg."""
    row = np.repeat(COLOURS, size[0] // len(COLOURS), 0)
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "{}x{}".format(*size), "-i", "-"]
    command = ["ffmpeg", "-v", "error", *raw, "-vf", filters, *tags, "-preset", "ultrafast", path]
    subprocess.run(command, input=np.tile(row, (size[1], 1, 1)).tobytes(), check=True)
    return recording(path)


def colour_error(video):
    """The largest, in a sample or a still."""
    still = Seeker(video, PLAIN).frame_at(0).frame.to_ndarray(format="rgb24")
    pictures = [still, pixels(next(sample(video, PLAIN)).jpeg)]
    middles = [rgb[len(rgb) // 2, rgb.shape[1] // 8 :: rgb.shape[1] // 4] for rgb in pictures]
    return np.abs(np.array(middles, int) - COLOURS).max()


@needs_ffmpeg
@pytest.mark.parametrize(
    ("transfer", "primaries"),
    [
        ("arib-std-b67", "bt2020"),
        ("smpte2084", "bt2020"),
        ("smpte2084", "bt709"),
        ("bt709", "bt2020"),
        ("bt709", "smpte432"),
    ],
)
def test_hdr_and_wide_gamuts_keep_their_colours(tmp_path, transfer, primaries):
    filters = (
        "format=gbrp,zscale=pin=709:tin=709:rin=full:"
        f"p={primaries}:t={transfer}:m=2020_ncl:r=tv:npl=203,format=yuv420p10le"
    )
    tags = ["-color_primaries", primaries, "-color_trc", transfer, "-colorspace", "bt2020nc"]
    video = patches(tmp_path / "a.mov", (192, 144), filters, *tags)
    assert colour_error(video) <= 5
    assert probe(video, PLAIN).reading


def test_highlights_are_compressed_and_not_clipped():
    """PQ's 58% is the reference white, and 75% is 1,000 cd/m²."""
    signal = np.array([0.58, 0.65, 0.75])[None, :, None] * np.full((2, 1, 3), 65535)
    frame = av.VideoFrame.from_ndarray(signal.astype(np.uint16), "rgb48le")
    frame.color_trc = 16
    white, brighter, brightest = Display()(frame, 1).to_ndarray()[0, :, 1]
    assert 235 < white < brighter < brightest < 255


@needs_ffmpeg
@pytest.mark.parametrize(
    ("size", "matrix", "tag"),
    [
        ((1280, 720), "bt709", "unknown"),
        ((960, 720), "bt709", "unknown"),
        ((1024, 576), "bt601", "unknown"),
        ((1280, 720), "bt601", "smpte170m"),
    ],
)
def test_an_untagged_matrix_goes_by_the_size(tmp_path, size, matrix, tag):
    filters = f"scale=out_color_matrix={matrix},format=yuv420p,setparams=colorspace={tag}"
    video = patches(tmp_path / "a.mp4", size, filters, "-colorspace", tag)
    assert colour_error(video) <= 5
    assert bool(probe(video, PLAIN).reading) == (matrix == "bt709")


def with_square(path, width, height, pixel_aspect=1, turned=False):
    """Two seconds of grey, with a white patch that a player shows as a square."""
    rgb, across = np.full((height, width, 3), 100, np.uint8), round(24 / pixel_aspect)
    rgb[height // 2 - 24 : height // 2 + 24, width // 2 - across : width // 2 + across] = 255

    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        if turned:
            stream.set_display_rotation(90)

    return write_video(path, 10, rate=5, draw=lambda _: rgb, prepare=prepare)


def patch_shape(rgb, shape):
    """Its width over its height, when the picture is stretched to `shape`."""
    white = rgb[..., 1] > 180
    return shape * white.any(0).mean() / white.any(1).mean()


@pytest.mark.parametrize(
    "second", [(144, 256), (320, 96), (192, 144, 2), (192, 144, 1, True), (96, 144, 2), (256, 192)]
)
def test_a_part_of_another_shape_gets_bars(tmp_path, second):
    video = recording(
        with_square(tmp_path / "a.mp4", 192, 144), with_square(tmp_path / "b.mp4", *second)
    )
    frame = Seeker(video, PLAIN).frame_at(3).frame
    still = frame.to_image() if upright(frame) is None else frame.to_image().rotate(90, expand=True)
    for rgb in (np.asarray(still), pixels(list(sample(video, PLAIN))[3].jpeg)):
        assert patch_shape(rgb, 4 / 3) == pytest.approx(1, abs=0.1)
        assert (rgb[0, 0].max() < 5) == bool(probe(video, PLAIN).reading)


def test_so_does_a_stream_that_changes_its_shape(tmp_path):
    halves = [with_square(tmp_path / "a.ts", 192, 144), with_square(tmp_path / "b.ts", 160, 96, 2)]
    (path := tmp_path / "c.ts").write_bytes(b"".join(half.read_bytes() for half in halves))
    seeker = Seeker(recording(path), PLAIN)
    for time in (3, 1, 2.5):
        rgb = seeker.frame_at(time).frame.to_ndarray(format="rgb24")
        assert patch_shape(rgb, 4 / 3) == pytest.approx(1, abs=0.1)
    for each in sample(recording(path), PLAIN):
        assert patch_shape(pixels(each.jpeg), 4 / 3) == pytest.approx(1, abs=0.1)


@needs_ffmpeg
@pytest.mark.parametrize("suffix", [".ts", ".mkv", ".mp4", ".h264"])
@pytest.mark.parametrize(("size", "reading"), [((96, 144), "bars"), ((1280, 960), "untagged HD")])
def test_a_change_within_a_file_keeps_it_from_older_cached_pictures(
    tmp_path, suffix, size, reading
):
    def part(size):
        source = "testsrc2=s={}x{}:r=2:d=2".format(*size)
        command = f"ffmpeg -v error -f lavfi -i {source} -g 1 -preset ultrafast -f h264 -"
        return subprocess.run(command.split(), capture_output=True, check=True).stdout

    stream = b"".join([plain := part((640, 480)), part(size), plain])
    remux = ["ffmpeg", "-v", "fatal", "-r", "2", "-i", "-", "-c", "copy", tmp_path / f"a{suffix}"]
    subprocess.run(remux, input=stream, check=True)
    assert probe(recording(remux[-1]), PLAIN).reading == reading


def test_the_model_sees_a_narrower_part_without_its_bars(tmp_path):
    parts = with_square(tmp_path / "a.mp4", 256, 144), with_square(tmp_path / "b.mp4", 192, 144)
    last = list(sample(recording(*parts), settings(fps=1)))[-1]
    assert pixels(last.jpeg).min() > 60
