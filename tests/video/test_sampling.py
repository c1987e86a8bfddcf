import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from pydicom import uid
from timed_videos import (
    on_screen,
    picture,
    recording,
    sampled_numbers,
    settings,
    steady,
    write_dicom,
    write_video,
)

from surgphase.video.decode import file
from surgphase.video.decode.reader import FrameFolder, probe, sample
from surgphase.video.preprocessing import pixels

NTSC = Fraction(30000, 1001)
B_FRAMES = {"bf": "2"}


def assert_plays(parts, times, end, fps=2, slack=0.002):
    numbers, duration = sampled_numbers(*parts, fps=fps)
    assert numbers == on_screen(times, end, fps)
    assert duration == pytest.approx(end, abs=slack)
    assert probe(recording(*parts), settings()).duration == pytest.approx(end, abs=slack)


@pytest.mark.parametrize("rate", [25, NTSC])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {}),
        ("hevc.mp4", "libx265", {}),
        ("a.MOV", "libx264", {"bf": "0"}),
        ("a.mkv", "libx264", {}),
        ("a.webm", "libvpx-vp9", {"cpu-used": "8", "deadline": "realtime"}),
        ("h264.avi", "libx264", {}),
        ("plain.avi", "mpeg4", {}),
        ("reordered.avi", "mpeg4", B_FRAMES),
        ("a.ts", "libx264", {}),
        ("a.MTS", "libx264", {}),
        ("a.m2ts", "mpeg2video", B_FRAMES),
        ("a.mpg", "mpeg2video", B_FRAMES),
        ("a.wmv", "wmv2", {}),
        ("a.flv", "libx264", {}),
        ("a.mxf", "mpeg2video", B_FRAMES),
        ("a.h264", "libx264", {}),
        ("a.h265", "libx265", {}),
        ("a.m2v", "mpeg2video", B_FRAMES),
        ("Opération 胆囊 %d: #1.mp4", "libx264", {}),
    ],
)
def test_each_sample_is_the_frame_on_screen(tmp_path, name, codec, options, rate):
    path = write_video(tmp_path / name, 70, rate=rate, codec=codec, options=options)
    assert_plays([path], steady(70, rate), float(70 / rate), fps=5 if rate == 25 else 3.1)
    facts = probe(recording(path), settings())
    assert (facts.width, facts.height) == (80, 48)
    assert facts.frame_rate == pytest.approx(float(rate), abs=0.001)


@pytest.mark.parametrize(("rate", "fps"), [(Fraction(1, 4), 1), (1, 0.25), (60, 60), (30, 3)])
def test_any_rate_of_frames_and_samples(tmp_path, rate, fps):
    path = write_video(tmp_path / "a.mkv", 21, rate=rate)
    assert_plays([path], steady(21, rate), float(21 / rate), fps)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("start", [0, 3600.5])
def test_variable_rate_with_a_gap_and_a_late_start(tmp_path, suffix, start):
    steps = np.random.default_rng(1).choice([0.02, 0.04, 0.11], 80)
    steps[0], steps[41], steps[-10:] = 0, 14.0, 0.04
    times = np.cumsum(steps)
    path = write_video(tmp_path / f"a.{suffix}", times=times + start)
    assert_plays([path], times, times[-1] + 0.04, slack=0.05)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
@pytest.mark.parametrize("seed", range(20))
def test_frames_that_share_a_timestamp_in_a_program_stream(tmp_path, codec, seed):
    """Small frames share a block, and now and then one begins at a block's very edge."""
    rng = np.random.default_rng(seed)
    count, rate = int(rng.integers(30, 170)), [25, NTSC, Fraction(24000, 1001)][seed % 3]
    quality = {"crf" if codec == "libx264" else "qmax": str(rng.integers(8, 24))}
    options = {"bf": str(rng.integers(4))} | quality
    path = write_video(tmp_path / "a.mpg", count, rate=rate, codec=codec, options=options)
    assert_plays([path], steady(count, rate), float(count / rate), fps=[3.1, 11][seed % 2])


@pytest.mark.parametrize(("codec", "bf"), [("libx264", 0), ("mpeg2video", 0), ("mpeg2video", 2)])
def test_a_program_stream_keeps_its_gaps_and_carries_on_after_a_restart(tmp_path, codec, bf):
    def large(number):  # Each frame has a timestamp of its own.
        rgb = picture(number, 160, 96)
        rgb[48:] = np.random.default_rng(number).integers(60, 220, (48, 160, 3))
        return rgb

    times = [n / 25 for n in range(250) if n != 20 and not 60 <= n < 110]
    quality = {"qp": "12"} if codec == "libx264" else {}
    how = {"codec": codec, "draw": large, "options": {"bf": str(bf), **quality}}
    one = write_video(tmp_path / "1.mpg", times=times, tick=Fraction(1, 25), **how)
    two = write_video(tmp_path / "2.mpg", 30, first=len(times), **how)
    (tmp_path / "a.mpg").write_bytes(one.read_bytes() + two.read_bytes())
    assert_plays([tmp_path / "a.mpg"], [*times, *np.add(steady(30), 10)], 11.2, fps=5)


@pytest.mark.parametrize("bf", ["0", "3"])
def test_dropped_frames_in_avi_keep_their_time(tmp_path, bf):
    kept = [n for n in range(100) if not 30 <= n < 60]
    path = tmp_path / "a.avi"
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", 25, width=80, height=48, options={"bf": bf})
        stream.codec_context.thread_count = 1
        for number in kept:
            frame = av.VideoFrame.from_ndarray(picture(number))
            frame.pts = number
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    numbers, _ = sampled_numbers(path, fps=1)
    assert numbers == [0, 25, 29, 75]


@pytest.mark.parametrize("spot_checks", [False, True])
@pytest.mark.parametrize("second_start", [0, 100.5, 9000])
def test_a_restart_of_the_timestamps_carries_on(tmp_path, monkeypatch, second_start, spot_checks):
    if spot_checks:
        monkeypatch.setattr(file, "_SPOT_CHECK_FROM_BYTES", 0)
        monkeypatch.setattr(file, "_SPOT_CHECKS", 6)
    one = write_video(tmp_path / "1.ts", times=np.add(steady(55), 100))
    two = write_video(tmp_path / "2.ts", times=np.add(steady(60), second_start), first=55)
    (tmp_path / "a.ts").write_bytes(one.read_bytes() + two.read_bytes())
    assert_plays([tmp_path / "a.ts"], steady(115), 4.6)


def test_a_large_steady_transport_stream_is_not_read_through(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "_SPOT_CHECK_FROM_BYTES", 0)
    monkeypatch.setattr(file, "_SPOT_CHECKS", 6)
    monkeypatch.delattr(file.VideoFile, "_skimmed_duration")
    path = write_video(tmp_path / "a.ts", 200)
    assert probe(recording(path), settings()).duration == pytest.approx(8)


def test_the_33_bit_clock_may_wrap(tmp_path):
    path = write_video(tmp_path / "a.ts", times=np.add(steady(100), 2**33 / 90000 - 2))
    assert_plays([path], steady(100), 4)


@pytest.mark.parametrize("error", [-50, 50])
def test_one_wild_timestamp_shifts_nothing(tmp_path, error):
    path = write_video(tmp_path / "a.ts", times=np.add(steady(100), 100), options={"bf": "0"})
    data = bytearray(path.read_bytes())
    header = [at for at in range(len(data)) if data[at : at + 4] == b"\0\0\1\xe0"][30]
    data[header + 11] += 2 * round(error * 90000 / 2**15 / 20)  # Bits 15 to 21 of the timestamp.
    path.write_bytes(data)
    assert_plays([path], steady(100), 4, fps=5)


def test_a_stream_joined_mid_group_starts_at_its_first_picture(tmp_path):
    path = write_video(tmp_path / "a.ts", 62, options={"sc_threshold": "0"})
    with av.open(path) as container:
        fourth = list(container.demux(video=0))[3].pos
    path.write_bytes(path.read_bytes()[fourth:])
    assert sampled_numbers(path) == ([12, 24, 37, 49], pytest.approx(2))
    assert probe(recording(path), settings()).duration == pytest.approx(2)


def test_frames_cut_by_an_edit_list_are_not_shown(tmp_path):
    path = write_video(tmp_path / "a.mp4", times=np.subtract(steady(55), 0.2))
    assert sampled_numbers(path) == ([5, 17, 30, 42], pytest.approx(2))
    assert probe(recording(path), settings()).duration == pytest.approx(2)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_longer_sound_does_not_lengthen_the_video(tmp_path, suffix):
    assert_plays([write_video(tmp_path / f"a.{suffix}", 50, sound=6)], steady(50), 2)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {"movflags": "frag_keyframe+empty_moov"}), ("a.mkv", {"live": "1"})],
)
def test_files_written_as_a_stream(tmp_path, name, options):
    assert_plays([write_video(tmp_path / name, 60, container_options=options)], steady(60), 2.4)


def test_metadata_that_is_not_utf8(tmp_path):
    def name(stream):
        stream.container.metadata["title"] = "Gallenblase"

    path = write_video(tmp_path / "a.avi", codec="mpeg4", prepare=name)
    path.write_bytes(path.read_bytes().replace(b"Gallenblase", b"G\xe4llenbl\xe4se"))
    assert_plays([path], steady(60), 2.4)


def test_the_size_may_change_midway(tmp_path):
    one = write_video(tmp_path / "1.ts", 30)
    two = write_video(tmp_path / "2.ts", 45, first=30, draw=lambda n: picture(n, 160, 120))
    (tmp_path / "a.ts").write_bytes(one.read_bytes() + two.read_bytes())
    assert_plays([tmp_path / "a.ts"], steady(75), 3)


def test_parts_share_one_timeline(tmp_path):
    parts = [
        write_video(tmp_path / "1.mp4", 33),
        write_video(tmp_path / "2.ts", times=np.add(steady(3, 10), 50), rate=10, first=33),
        write_video(tmp_path / "3.ts", 40, first=36),
    ]
    times = [*steady(33), *np.add(steady(3, 10), 1.32), *np.add(steady(40), 1.62)]
    assert_plays(parts, times, 3.22, fps=3)


@pytest.mark.parametrize("share", [0.3, 0.47, 0.8])
def test_a_transport_stream_split_at_any_packet_loses_no_frame(tmp_path, share):
    data = write_video(tmp_path / "a.ts", 75).read_bytes()
    cut = int(len(data) * share) // 188 * 188
    (tmp_path / "1.MTS").write_bytes(data[:cut])
    (tmp_path / "2.MTS").write_bytes(data[cut:])
    assert_plays([tmp_path / "1.MTS", tmp_path / "2.MTS"], steady(75), 3, fps=25)


@pytest.mark.parametrize(
    ("name", "codec", "syntax", "fragments"),
    [
        ("a.mp4", "libx264", uid.MPEG4HP41, 1),
        ("a.ts", "libx264", uid.MPEG4HP41F, 7),
        ("a.h264", "libx264", uid.MPEG4HP41, 1),
        ("a.mpg", "mpeg2video", uid.MPEG2MPML, 1),
        ("a.m2v", "mpeg2video", uid.MPEG2MPMLF, 3),
    ],
)
def test_video_inside_dicom(tmp_path, name, codec, syntax, fragments):
    stream = write_video(tmp_path / name, 66, rate=30, codec=codec).read_bytes()
    path = write_dicom(tmp_path / "IM0001", stream, syntax, fragments, CineRate=30)
    assert_plays([path], steady(66, 30), 2.2)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
def test_real_footage_agrees_with_ffmpeg(real_data):
    clip = real_data / "clips/clip-b.mp4"
    filters = "select='not(mod(n,25))',scale=224:224:flags=bilinear+accurate_rnd+full_chroma_int"
    command = ["ffmpeg", "-v", "error", "-i", clip, "-vf", filters, "-vsync", "0", "-frames:v", "4"]
    raw = subprocess.check_output([*command, "-pix_fmt", "rgb24", "-f", "rawvideo", "-"])
    samples = sample(recording(clip), settings(size=224, crop_border=False))
    for theirs, ours in zip(
        np.frombuffer(raw, np.uint8).reshape(4, 224, 224, 3), samples, strict=False
    ):
        assert np.abs(pixels(ours.jpeg).astype(int) - theirs).mean() < 2.5


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_numbered_pictures_are_set_upright(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for number in (1, 2):
        Image.fromarray(picture(number)).save(tmp_path / f"{number}.{suffix}", exif=exif)
    shown = FrameFolder(tmp_path, 1).frame_at(0).frame.to_ndarray()
    with Image.open(tmp_path / f"1.{suffix}") as image:
        assert np.array_equal(shown, ImageOps.exif_transpose(image))
