"""A fault in surgphase or in a library shows as itself, and never as the video's."""

import errno
import os
from contextlib import closing

import av
import pydicom
import pytest
from loopback import send, serving
from sabotage import environment
from timed_videos import recording, settings, write_dicom, write_video

from surgphase.video import faults, stream
from surgphase.video.decode import child, file, seeking
from surgphase.video.decode.reader import probe, sample
from surgphase.video.decode.seeking import Seeker
from surgphase.video.faults import DecoderFault
from surgphase.video.preprocessing import Framer
from surgphase.video.recording import VideoError
from surgphase.video.stills import StillsProcess

LOADING = r"decode/(__pycache__/)?skipping\."  # A module that each decoder opens as it starts
FAULTS = [
    TypeError("open() got an unexpected keyword argument"),
    OSError("encoder jpeg not available"),
    OSError(errno.EMFILE, os.strerror(errno.EMFILE)),
    av.error.BugError(1, "Internal bug, should not have happened"),
    av.error.OptionNotFoundError(1, "Option not found"),
]


@pytest.fixture
def video(tmp_path):
    return recording(write_video(tmp_path / "a.ts"))


@pytest.fixture(params=["probing", "sampling", "seeking"])
def read_in_child(request, video, monkeypatch):
    """Reads the video in a new process, which fails by the given plan."""
    seeker = StillsProcess()
    monkeypatch.setattr(child, "_idle", [])

    def read(stall_seconds=60, **plan):
        for name, value in environment(**plan).items():
            monkeypatch.setenv(name, value)
        how = settings(stall_seconds=stall_seconds)
        if request.param == "probing":
            return child.probe_in_child(video, how, 0)
        if request.param == "sampling":
            return list(child.sample_in_child(video, how))
        return seeker.still(video, "", how, (40, 40), 1, 0)

    yield read
    seeker.close()
    child._stop_idle()


def raising(error):
    def function(*_, **__):
        raise error

    return function


@pytest.mark.parametrize(
    ("plan", "kind", "message"),
    [
        ({"raise_on": r"a\.ts"}, DecoderFault, r"(?s)a\.ts:\nTraceback.*TypeError: open\(\) got"),
        ({"exit_on": r"a\.ts"}, DecoderFault, "exited with status 3"),
        ({"raise_on": LOADING}, DecoderFault, "did not start"),
        ({"crash_on": LOADING}, DecoderFault, "did not start"),
        ({"crash_on": r"a\.ts"}, VideoError, "crashed the decoder"),
        ({"hang_on": r"a\.ts", "stall_seconds": 0.1}, VideoError, "stalled the decoder"),
    ],
)
def test_only_a_crash_or_a_stall_on_the_file_counts_against_it(read_in_child, plan, kind, message):
    with pytest.raises(kind, match=message):
        read_in_child(**plan)


def test_a_decoder_that_never_starts(read_in_child, monkeypatch):
    monkeypatch.setattr(faults, "START_SECONDS", 0.3)
    with pytest.raises(DecoderFault, match="did not start within"):
        read_in_child(hang_on=LOADING, stall_seconds=0.1)


@pytest.mark.parametrize("error", FAULTS, ids=repr)
@pytest.mark.parametrize("place", [(av, "open"), (file, "video_stream")], ids=["open", "read"])
def test_a_fault_passes_through_every_reader_of_files(video, monkeypatch, place, error):
    monkeypatch.setattr(*place, raising(error))
    for read in (probe, lambda *a: list(sample(*a)), lambda *a: Seeker(*a).frame_at(1)):
        with pytest.raises(type(error)) as raised:
            read(video, settings())
        assert raised.value is error


@pytest.mark.parametrize("error", FAULTS, ids=repr)
@pytest.mark.parametrize("place", [(av, "open"), (stream, "demux")], ids=["open", "read"])
def test_a_fault_is_no_break_in_a_stream(video, monkeypatch, place, error):
    monkeypatch.setattr(*place, raising(error))
    with serving(send(video.parts[0].read_bytes())) as address:
        samples = stream.watch(f"tcp://{address}", settings(), print)
        with closing(samples), pytest.raises(type(error)) as raised:
            next(samples)
    assert raised.value is error


@pytest.mark.parametrize("kind", [av.error.ArgumentError, av.error.OSError])
def test_a_fault_in_framing_is_not_the_sources(video, monkeypatch, kind):
    monkeypatch.setattr(Framer, "_resized", raising(kind(errno.EINVAL, "Invalid argument")))
    with pytest.raises(kind):
        list(sample(video, settings()))
    with serving(send(video.parts[0].read_bytes())) as address, pytest.raises(kind):
        next(stream.watch(f"tcp://{address}", settings(), print))


@pytest.mark.parametrize("kind", [TypeError, AttributeError])
def test_a_fault_in_pydicom_is_not_the_headers(video, tmp_path, monkeypatch, kind):
    path = write_dicom(tmp_path / "a.dcm", video.parts[0].read_bytes(), pydicom.uid.MPEG4HP41)
    monkeypatch.setattr(pydicom, "dcmread", raising(kind()))
    with pytest.raises(kind):
        probe(recording(path), settings())


def test_damage_that_shows_after_a_seek_is_the_files(video, monkeypatch):
    seeker = Seeker(video, settings())
    seeker.frame_at(0)
    monkeypatch.setattr(seeking, "demux", raising(av.InvalidDataError(1, "Invalid data")))
    with pytest.raises(VideoError, match="is damaged"):
        seeker.frame_at(2.3)
