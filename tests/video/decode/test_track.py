"""Which track is read, and how much of its picture."""

import struct
from contextlib import closing
from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest
from av.stream import Disposition
from loopback import send, serving
from timed_videos import number_in, picture, sampled_numbers, settings, write_tracks, write_video

from surgphase.video.decode.child import sample_in_child
from surgphase.video.decode.reader import probe
from surgphase.video.decode.seeking import Seeker
from surgphase.video.preprocessing import Framer
from surgphase.video.recording import Recording, VideoError
from surgphase.video.stream import watch

PLAIN = settings(fps=1, crop_border=False)
SCOPE = {"number": 1, "size": (192, 144)}
ROOM = {"number": 2, "size": (480, 272)}
DEFAULT = {"disposition": Disposition.default}


def shown_by(recording):
    """The numbers that sampling and seeking see."""
    sought = Framer(PLAIN)(Seeker(recording, PLAIN).frame_at(3).frame)
    return {number_in(sought), *(number_in(s.jpeg) for s in sample_in_child(recording, PLAIN))}


@pytest.mark.parametrize(
    ("suffixes", "tracks"),
    [
        ("mkv mp4 ts avi", [SCOPE | DEFAULT, ROOM]),
        ("mkv mp4", [ROOM, SCOPE | DEFAULT]),
        ("mkv mp4", [SCOPE | DEFAULT, ROOM | DEFAULT]),
        ("mkv mp4 ts avi", [ROOM | DEFAULT | {"count": 1}, SCOPE]),
        ("mkv mp4", [ROOM | DEFAULT | {"count": 2, "rate": Fraction(1, 4)}, SCOPE]),
        ("mkv ts", [{"number": 2, "size": (80, 48)} | DEFAULT, SCOPE]),
    ],
    ids=["first", "default", "both", "poster", "slides", "preview"],
)
def test_the_track_that_a_player_shows_and_no_thumbnail(tmp_path, suffixes, tracks):
    for suffix in suffixes.split():
        path = write_tracks(tmp_path / f"a.{suffix}", tracks)
        assert shown_by(Recording("a", (path,))) == {1}, suffix


def test_another_track_can_be_chosen(tmp_path):
    path = write_tracks(tmp_path / "a.ts", [SCOPE, ROOM])
    assert shown_by(Recording("a", (path,), 2)) == {2}
    with pytest.raises(VideoError, match="no video track 3, only 2"):
        probe(Recording("a", (path,), 3), PLAIN)
    for track, number in [(None, 1), (2, 2)]:
        with (
            serving(send(path.read_bytes())) as address,
            closing(watch(f"tcp://{address}", PLAIN, print, track=track)) as samples,
        ):
            assert number_in(next(samples).jpeg) == number


def test_no_other_camera_takes_the_place_of_one_that_cannot_be_decoded(tmp_path):
    path = write_tracks(tmp_path / "a.mkv", [SCOPE | DEFAULT, ROOM])
    path.write_bytes(path.read_bytes().replace(b"V_MPEG4/ISO/AVC", b"V_MPEG4/ISO/XYZ", 1))
    with pytest.raises(VideoError, match="codec that cannot be decoded"):
        probe(Recording("a", (path,)), PLAIN)


def with_clean_aperture(path, width, height, across, down):
    """A `clap` box: the size that is shown, and how far its centre is from the picture's."""
    data = bytearray(path.read_bytes())
    moov = data.rindex(b"moov")
    at = data.index(b"avcC", moov) - 4
    for box in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        size = data.index(box, moov) - 4
        struct.pack_into(">I", data, size, struct.unpack_from(">I", data, size)[0] + 40)
    data[at:at] = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, across, 1, down, 1)
    path.write_bytes(data)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize(("top", "bottom", "left", "right"), [(32, 0, 0, 0), (2, 6, 22, 10)])
def test_what_the_container_crops_off_is_never_seen(tmp_path, suffix, top, bottom, left, right):
    band = partial(np.pad, pad_width=[(top, bottom), (left, right), (0, 0)], constant_values=255)
    path = write_video(tmp_path / "a.mp4", draw=lambda n: band(picture(n)), options={"qp": "0"})
    with_clean_aperture(path, 80, 48, (left - right) // 2, (top - bottom) // 2)
    if suffix == "mkv":  # FFmpeg writes it as PixelCrop.
        with av.open(path) as source, av.open(path := tmp_path / "a.mkv", "w") as copy:
            stream = copy.add_stream_from_template(source.streams.video[0])
            for packet in source.demux():
                packet.stream = stream
                copy.mux([packet] if packet.size else [])
    plain = write_video(tmp_path / "plain.mp4", options={"qp": "0"})
    cropped, expected = (Seeker(Recording("a", (each,)), PLAIN) for each in (path, plain))
    for time in (2, 0.5):
        luma = [each.frame_at(time).frame.to_ndarray()[:48] for each in (cropped, expected)]
        assert np.array_equal(*luma)
    facts = probe(Recording("a", (path,)), PLAIN)
    assert (facts.width, facts.height) == (80, 48)
    assert sampled_numbers(path) == sampled_numbers(plain)
