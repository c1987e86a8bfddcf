import pickle
import socket

import av
import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base
from pydicom import uid
from timed_videos import (
    on_screen,
    picture,
    recording,
    sampled_numbers,
    settings,
    steady,
    write_dicom,
    write_silence,
    write_video,
)

from surgphase.video.decode import track
from surgphase.video.decode.reader import probe, sample
from surgphase.video.recording import VideoError

FASTSTART = {"container_options": {"movflags": "faststart"}}
STATE_THEIR_SIZE = [
    ("a.mp4", {}),
    ("faststart.mp4", FASTSTART),
    ("a.mkv", {}),
    ("a.avi", {"codec": "mpeg4"}),
    ("a.wmv", {"codec": "wmv2"}),
    ("a.ts", {}),
    ("a.m2ts", {}),
]


def assert_refused(path, reason):
    for read in (probe, lambda *given: list(sample(*given))):
        with pytest.raises(VideoError, match=reason) as refusal:
            read(recording(path), settings())
        assert refusal.value.path == path


@pytest.mark.parametrize(
    ("name", "how"),
    [
        *STATE_THEIR_SIZE,
        ("fragments.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov"}}),
    ],
)
def test_a_truncated_file_is_refused(tmp_path, name, how):
    path = write_video(tmp_path / name, 100, **how)
    data = path.read_bytes()
    for share in (0.3, 0.61, 0.9):
        path.write_bytes(data[: int(len(data) * share) | 1])
        assert_refused(path, "cut short")


@pytest.mark.parametrize(("name", "how"), STATE_THEIR_SIZE)
def test_a_copy_that_stopped_after_reserving_its_size_is_refused(tmp_path, name, how):
    path = write_video(tmp_path / name, 100, **how)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert_refused(path, "cut short")


@pytest.mark.parametrize(
    ("name", "codec"), [("a.ts", "libx264"), ("a.mpg", "mpeg2video"), ("a.h264", "libx264")]
)
def test_a_stream_that_stops_within_a_frame_is_refused_by_sampling(tmp_path, name, codec):
    def noise(number):
        return np.random.default_rng(number).integers(0, 255, (96, 128, 3), np.uint8)

    path = write_video(tmp_path / name, 30, codec=codec, draw=noise, options={"bf": "0"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 55 // 100 // 188 * 188])
    with pytest.raises(VideoError, match="cut short"):
        list(sample(recording(path), settings()))


def test_a_cut_among_b_frames_is_found_on_any_number_of_cores(tmp_path, monkeypatch):
    def noise(number):
        return np.random.default_rng(number).integers(0, 255, (96, 128, 3), np.uint8)

    path = write_video(tmp_path / "a.ts", 30, draw=noise, options={"b_strategy": "0"})
    data = path.read_bytes()
    with av.open(path) as container:
        packets = list(container.demux(video=0))[14:24]
    for packet, cores in zip(packets, [2, 16] * 5, strict=True):
        monkeypatch.setattr(track, "usable_cores", lambda cores=cores: cores)
        path.write_bytes(data[: packet.pos + packet.size // 2 // 188 * 188])
        with pytest.raises(VideoError, match="cut short"):
            list(sample(recording(path), settings()))


def test_truncated_and_unsupported_dicom(tmp_path):
    stream = write_video(tmp_path / "a.ts").read_bytes()
    path = write_dicom(tmp_path / "a.dcm", stream, uid.MPEG4HP41)
    path.write_bytes(path.read_bytes()[:-2000])
    assert_refused(path, "cut short")
    assert_refused(write_dicom(path, stream, uid.JPEG2000, NumberOfFrames=9), "JPEG 2000")


@pytest.mark.parametrize(
    ("content", "reason"), [(b"", "is empty"), (b"Dear colleague,\n" * 99, "not a video")]
)
def test_files_that_are_no_video(tmp_path, content, reason):
    (tmp_path / "a.mp4").write_bytes(content)
    assert_refused(tmp_path / "a.mp4", reason)


@pytest.mark.parametrize("name", ["a.dcm", "1.jpg", "1.png", "1.tif", "1.webp"])
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
def test_a_damaged_header_is_read_or_refused(tmp_path, name):
    path, exif = tmp_path / name, Image.Exif()
    if name == "a.dcm":
        stream = write_video(tmp_path / "a.ts", 2).read_bytes()
        write_dicom(path, stream, uid.MPEG4HP41, NumberOfFrames=2, FrameTime=40)
    else:
        exif.update({Base.Orientation: 6, Base.Make: "A maker", Base.XResolution: 72.0})
        for each in (path, path.with_stem("2")):
            Image.fromarray(picture(0, 16, 16)).save(each, exif=exif)
    whole, refused = np.frombuffer(path.read_bytes(), np.uint8), 0
    rng, video = np.random.default_rng(0), settings(folder_frame_rate=1)
    for _ in range(300):
        data = whole.copy()
        data[rng.integers(min(len(data), 500), size=3)] = rng.integers(256, size=3)
        path.write_bytes(data.tobytes())
        try:
            probe(recording(path if name == "a.dcm" else tmp_path), video)
        except VideoError as error:
            refused += error.path == path
    assert refused


def test_colours_that_cannot_be_converted(tmp_path):
    def tag(stream):
        stream.codec_context.colorspace = 8  # YCgCo

    with pytest.raises(VideoError, match="colours"):
        list(sample(recording(write_video(tmp_path / "a.mp4", prepare=tag)), settings()))


def test_a_missing_file(tmp_path):
    assert_refused(tmp_path / "a.mp4", "No such file")


def test_sound_alone(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as output:
        write_silence(output, output.add_stream("aac", 8000, layout="mono"), 1)
    assert_refused(tmp_path / "a.mp4", "no video")


def test_the_faulty_part_is_named(tmp_path):
    bad = tmp_path / "2.ts"
    bad.write_bytes(b"x" * 999)
    with pytest.raises(VideoError) as refusal:
        probe(recording(write_video(tmp_path / "1.ts"), bad), settings())
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert (copy.path, copy.reason) == (bad, refusal.value.reason)


def test_playlists_open_neither_files_nor_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        for text in (
            "ffconcat version 1.0\nfile other.ts\n",
            "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.4,\nother.ts\n#EXT-X-ENDLIST\n",
            f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.4,\n{url}\n#EXT-X-ENDLIST\n",
        ):
            (tmp_path / "a.mp4").write_text(text)
            assert_refused(tmp_path / "a.mp4", "not a video")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_limits(tmp_path):
    wide = write_video(tmp_path / "a.mkv", 1, draw=lambda _: np.zeros((16, 8200, 3), np.uint8))
    assert_refused(wide, "8200x16")
    assert_refused(write_video(tmp_path / "b.mkv", times=[0, 1, 49 * 3600]), "48 hours")


def blank_frames(path, first, last):
    with av.open(path) as container:
        packets = list(container.demux(video=0))
        begin, end = packets[first].pos, packets[last].pos
    data = path.read_bytes()
    path.write_bytes(data[:begin] + bytes(end - begin) + data[end:])


def test_brief_damage_costs_only_its_own_samples(tmp_path):
    path = write_video(tmp_path / "a.mp4", 120, options={"sc_threshold": "0"})
    blank_frames(path, 48, 60)
    numbers, duration = sampled_numbers(path)
    right = on_screen(steady(120), 4.8)
    assert (numbers[:4], numbers[5:], duration) == (right[:4], right[5:], pytest.approx(4.8))


@pytest.mark.parametrize("cores", [1, 2, 16])
def test_damage_shortly_before_the_end_is_not_taken_for_a_cut(tmp_path, monkeypatch, cores):
    monkeypatch.setattr(track, "usable_cores", lambda: cores)
    options = {"sc_threshold": "0", "bf": "0", "qp": "20"}
    path = write_video(tmp_path / "a.ts", 99, draw=lambda n: picture(n, 160, 96), options=options)
    with av.open(path) as container:
        keyframe = list(container.demux(video=0))[84].pos
    data = bytearray(path.read_bytes())
    data[keyframe + 10 * 188 + 20 : keyframe + 11 * 188] = b"\xff" * 168
    path.write_bytes(data)
    numbers, duration = sampled_numbers(path)
    assert (numbers[:7], duration) == (on_screen(steady(99), 3.5), pytest.approx(3.96))


def test_long_damage_is_refused(tmp_path):
    path = write_video(tmp_path / "a.mp4", 120, rate=2)
    blank_frames(path, 24, 96)
    with pytest.raises(VideoError, match=r"no picture decodes from 1\d s to 4\d s"):
        list(sample(recording(path), settings()))


@pytest.mark.parametrize(("name", "how"), STATE_THEIR_SIZE)
def test_random_damage_gives_samples_or_a_video_error(tmp_path, name, how):
    path = write_video(tmp_path / name, 40, **how)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    played = 0
    for _ in range(8):
        data = whole.copy()
        data[rng.integers(len(data), size=12)] = rng.integers(256, size=12)
        path.write_bytes(data.tobytes())
        try:
            probe(recording(path), settings())
            played += bool(list(sample(recording(path), settings())))
        except VideoError as error:
            assert error.path == path
    assert played
