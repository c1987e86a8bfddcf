import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest
from timed_videos import drain, recording, settings, write_video

from surgphase.video.decode import child
from surgphase.video.decode.child import sample_in_child
from surgphase.video.decode.reader import sample
from surgphase.video.recording import VideoError


@pytest.fixture
def video(tmp_path):
    return recording(write_video(tmp_path / "a.mp4"))


@pytest.fixture
def worker(video):
    """The process that will serve the next recording."""
    drain(sample_in_child(video, settings()))
    return child._idle[-1].process


@pytest.fixture
def endless(tmp_path):
    """More samples than the child may decode ahead."""
    return recording(write_video(tmp_path / "long.mkv", times=[0, 1, 20000]))


def test_threads_each_get_what_sample_gives(tmp_path):
    videos = [recording(write_video(tmp_path / f"{n}.mp4", 30 + n, first=n)) for n in range(6)]
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(lambda v: drain(sample_in_child(v, settings(fps=5))), videos))
    assert results == [drain(sample(video, settings(fps=5))) for video in videos]


def test_one_child_serves_on_after_a_bad_video_and_a_change_of_folder(
    tmp_path, monkeypatch, worker
):
    monkeypatch.chdir(tmp_path)
    Path("bad.mp4").touch()
    with pytest.raises(VideoError, match="is empty") as refusal:
        drain(sample_in_child(recording(Path("a.mp4"), Path("bad.mp4")), settings()))
    assert refusal.value.path == Path("bad.mp4")
    assert len(list(sample_in_child(recording(Path("a.mp4")), settings()))) == 3
    assert child._idle[-1].process is worker


def test_a_crash_is_reported_and_the_next_video_goes_on(video, endless, worker):
    samples = sample_in_child(endless, settings())
    next(samples)
    worker.kill()
    with pytest.raises(VideoError, match="crashed the decoder"):
        drain(samples)
    assert len(list(sample_in_child(video, settings()))) == 3


def test_a_stalled_child_is_stopped(video, worker):
    os.kill(worker.pid, signal.SIGSTOP)
    with pytest.raises(VideoError, match="stalled the decoder"):
        drain(sample_in_child(video, settings(stall_seconds=0.2)))
    assert worker.poll() is not None


def ending_in_a_pipe(folder, video):
    """The child opens a frame when it gets there, and a named pipe shows when that is."""
    folder.mkdir()
    os.mkfifo(folder / "2.png")
    (folder / "3.png").touch()
    return folder / "2.png", recording(*video.parts, folder)


def test_decoding_runs_far_ahead_of_the_first_request(tmp_path):
    long = recording(write_video(tmp_path / "b.mkv", times=[0, 1, 3000]))
    pipe, video = ending_in_a_pipe(tmp_path / "frames", long)
    with closing(sample_in_child(video, settings(folder_frame_rate=1))):
        subprocess.run(["tee", pipe], input=b"", timeout=60, check=True)


def test_decoding_runs_only_so_far_ahead(tmp_path, endless):
    pipe, video = ending_in_a_pipe(tmp_path / "frames", endless)
    with closing(sample_in_child(video, settings(folder_frame_rate=1))) as samples:
        assert len(list(islice(samples, 13000))) == 13000
        with pytest.raises(OSError, match=os.strerror(errno.ENXIO)):  # No one reads it.
            os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)


def test_closing_before_the_first_sample_stops_the_child(endless, worker):
    sample_in_child(endless, settings()).close()
    assert worker.poll() is not None


def test_leaving_early_stops_the_child(endless, worker):
    samples = sample_in_child(endless, settings())
    next(samples)
    samples.close()
    assert worker.poll() is not None


def test_the_child_skips_the_main_script_and_torch_and_ends_with_its_parent(tmp_path, video):
    script = tmp_path / "script.py"
    script.write_text(
        "import os\n"
        "from pathlib import Path\n"
        "from surgphase.config.params import make_params\n"
        "from surgphase.video.decode.child import sample_in_child\n"
        "from surgphase.video.recording import Recording\n"
        "os.environ['PYTHONPROFILEIMPORTTIME'] = '1'\n"
        "samples = sample_in_child(Recording('a', (Path('a.mp4'),)), make_params().video)\n"
        "print(len(list(samples)), flush=True)\n"
        "os._exit(0)\n"
    )
    # The child shares the pipe for errors, so this returns only once it has ended too.
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "3\n"
    assert "surgphase.video.decode.reader" in run.stderr and "torch" not in run.stderr
