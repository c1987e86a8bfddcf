"""Decoding in a child process, so that a video which crashes or hangs the decoder harms no other.

A child that finishes a recording is kept for the next, since starting one takes longer than a
short video does. It ends when its parent does. A Python exception in it is no fault of the video's,
and is raised in the parent as a DecoderFault.
"""

import atexit
import json
import os
import queue
import signal
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import astuple
from pathlib import Path
from typing import IO

from surgphase.config.sections import VideoSettings
from surgphase.video import faults
from surgphase.video.decode.reader import probe, sample
from surgphase.video.recording import Mask, Recording, VideoError, VideoFacts
from surgphase.video.sampling import Sample

# What is decoded before the consumer asks for it: 4,096 samples of 224 pixels, about 60 MB. It
# waits in the child, which so goes on while an import holds the parent's interpreter.
_AHEAD_PIXELS = 4096 * 224**2
_MOST_AHEAD = 4096
_RECEIVED_AHEAD = 64
_PIPE_BYTES = 2**16
_BYTES_A_STALL = 2**30  # What a slow share is expected to deliver in `stall_seconds`.
_HEAD = struct.Struct("<cdI")  # A reply's kind, its seconds, and the size of its body.
_READY, _ASKED, _PROBED, _SAMPLE, _DONE = b"r", b"a", b"p", b"s", b"d"
_UNUSABLE, _FAULT, _DIED = b"u", b"f", b"x"


class _Child:
    def __init__(self) -> None:
        self.parent, self._started = os.getpid(), False
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            bufsize=_PIPE_BYTES,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        self.replies: queue.Queue[tuple[bytes, float, bytes]] = queue.Queue(_RECEIVED_AHEAD)
        threading.Thread(target=self._listen, args=[self.process.stdout], daemon=True).start()

    def ask(self, job: object) -> None:
        assert self.process.stdin is not None
        with suppress(OSError):  # If it has died, its replies say so.
            self.process.stdin.write(json.dumps(job).encode() + b"\n")
            self.process.stdin.flush()

    def await_start(self) -> None:
        """Until then it has opened no video, so none is to blame for a crash or a stall."""
        if not self._started:
            with suppress(queue.Empty):
                self._started = self.replies.get(timeout=faults.START_SECONDS)[0] == _READY
            if not self._started:
                raise faults.failed_start(self.process.poll())

    def stop(self) -> None:
        assert self.process.stdin is not None
        self.process.kill()
        with suppress(OSError):
            self.process.stdin.close()
        # Let the listener get to the end of the pipe. A read from a dead share may outlast a kill.
        with suppress(queue.Empty):
            while self.process.returncode is None or not self.replies.empty():
                if self.replies.get(timeout=2)[0] == _DIED:
                    break

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe:
            while len(head := pipe.read(_HEAD.size)) == _HEAD.size:
                kind, seconds, size = _HEAD.unpack(head)
                if len(body := pipe.read(size)) == size:
                    self.replies.put((kind, seconds, body))
        self.replies.put((_DIED, self.process.wait(), b""))


_idle: list[_Child] = []


def sample_in_child(
    recording: Recording,
    settings: VideoSettings,
    expect: Callable[[float], None] | None = None,
) -> Generator[Sample, None, float]:
    """Like `sample`. Also raises VideoError if the decoder crashes or stalls.

    Decoding begins with this call and runs ahead, until the generator ends or is closed. Errors
    come when it is read. `expect` is told the likely duration just before the first sample.
    """
    samples = _samples(recording, settings, expect)
    next(samples)
    return samples


def _samples(
    recording: Recording,
    settings: VideoSettings,
    expect: Callable[[float], None] | None,
) -> Generator[Sample, None, float]:
    """The first is no sample, and only says that the child is at work."""
    jobs = [_PROBED, _SAMPLE] if expect else [_SAMPLE]
    with closing(_replies(jobs, recording, settings, settings.stall_seconds)) as replies:
        for kind, seconds, body in replies:
            if kind in (_ASKED, _SAMPLE):
                yield Sample(seconds, body)
            elif kind == _PROBED and expect:
                expect(seconds)
    return seconds


def probe_in_child(recording: Recording, settings: VideoSettings, size: int) -> VideoFacts:
    """Like `probe`, for a recording of `size` bytes, which it may have to read through."""
    patience = settings.stall_seconds * (1 + size / _BYTES_A_STALL)
    _, (_, _, body), _ = _replies([_PROBED], recording, settings, patience)
    return VideoFacts(*json.loads(body))


def _replies(
    jobs: list[bytes],
    recording: Recording,
    settings: VideoSettings,
    patience: float,
) -> Generator[tuple[bytes, float, bytes]]:
    """A child's replies to these jobs, between `_ASKED`, which comes at once, and `_DONE`."""
    child, reusable, kind = _take_child(), False, b""
    try:
        parts = list(map(str, recording.parts))
        asked = b"".join(jobs).decode()
        own = recording.track, recording.masks
        child.ask([str(Path.cwd()), parts, *own, settings.model_dump(), asked])
        yield _ASKED, 0, b""
        child.await_start()
        while kind != _DONE:
            try:
                kind, seconds, body = child.replies.get(timeout=patience)
            except queue.Empty:
                raise faults.stall(recording.parts[0], patience) from None
            if kind == _DIED:
                raise faults.death(recording.parts[0], int(seconds))
            if kind == _FAULT:
                raise faults.DecoderFault(json.loads(body))
            reusable = kind in (_DONE, _UNUSABLE)
            if kind == _UNUSABLE:
                path, reason, passing = json.loads(body)
                raise VideoError(Path(path), reason, passing)
            yield kind, seconds, body
    finally:
        if reusable:
            _idle.append(child)
        else:
            child.stop()


def _take_child() -> _Child:
    with suppress(IndexError):
        while child := _idle.pop():
            if child.parent == os.getpid() and child.process.poll() is None:
                return child
    return _Child()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        if (child := _idle.pop()).parent == os.getpid():
            child.stop()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    pipe = os.fdopen(os.dup(1), "wb", _PIPE_BYTES)
    os.dup2(2, 1)  # Nothing that a library prints may get among the replies.
    jobs: queue.Queue[str] = queue.Queue()
    unsent: queue.Queue[bytes] = queue.Queue()

    def take_jobs() -> None:
        with os.fdopen(os.dup(0)) as lines:
            for line in lines:
                jobs.put(line)
        os._exit(0)

    def reply(kind: bytes, seconds: float, body: bytes = b"") -> None:
        unsent.put(_HEAD.pack(kind, seconds, len(body)) + body)

    def send() -> None:
        with suppress(OSError):
            while True:
                pipe.write(unsent.get())
                if unsent.empty():
                    pipe.flush()
        os._exit(0)

    def work(recording: Recording, settings: VideoSettings, asked: bytes) -> None:
        unsent.maxsize = min(_MOST_AHEAD, _AHEAD_PIXELS // settings.size**2)
        if _PROBED in asked:
            facts = probe(recording, settings)
            reply(_PROBED, facts.duration, json.dumps(astuple(facts)).encode())
        if _SAMPLE not in asked:
            return reply(_DONE, 0)
        samples = sample(recording, settings)
        try:
            while True:
                reply(_SAMPLE, *next(samples))
        except StopIteration as end:
            reply(_DONE, end.value)

    pipe.write(_HEAD.pack(_READY, 0, 0))
    pipe.flush()  # Before a video can crash it.
    threading.Thread(target=send, daemon=True).start()
    threading.Thread(target=take_jobs, daemon=True).start()
    while True:
        folder, parts, track, masks, values, asked = json.loads(jobs.get())
        recording = Recording("", tuple(map(Path, parts)), track, tuple(map(Mask._make, masks)))
        try:
            os.chdir(folder)
            work(recording, VideoSettings(**values), asked.encode())
        except VideoError as error:
            reply(_UNUSABLE, 0, json.dumps([str(error.path), error.reason, error.passing]).encode())
        except Exception as error:
            reply(_FAULT, 0, json.dumps(str(faults.fault(recording.parts[0], error))).encode())


if __name__ == "__main__":
    _serve()
