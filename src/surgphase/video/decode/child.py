"""Decoding in a child process, so that a video which crashes or hangs the decoder harms no other.

A child that finishes a recording is kept for the next, since starting one takes longer than a
short video does. It ends when its parent does.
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
from surgphase.video.decode.reader import probe, sample
from surgphase.video.recording import Recording, VideoError, VideoFacts
from surgphase.video.sampling import Sample

# What is decoded before the consumer asks for it: 4,096 samples of 224 pixels, about 60 MB. It
# waits in the child, which so goes on while an import holds the parent's interpreter.
_AHEAD_PIXELS = 4096 * 224**2
_MOST_AHEAD = 4096
_RECEIVED_AHEAD = 64
_PIPE_BYTES = 2**16
_BYTES_A_STALL = 2**30  # What a slow share is expected to deliver in `stall_seconds`.
_HEAD = struct.Struct("<cdI")  # A reply's kind, its seconds, and the size of its body.
_ASKED, _PROBED, _SAMPLE, _DONE, _FAILED, _DIED = b"a", b"p", b"s", b"d", b"f", b"x"


class _Child:
    def __init__(self) -> None:
        self.parent = os.getpid()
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
) -> Generator[tuple[bytes, float, bytes], None, None]:
    """A child's replies to these jobs, between `_ASKED`, which comes at once, and `_DONE`."""
    child, reusable, kind = _take_child(), False, b""
    try:
        parts = list(map(str, recording.parts))
        child.ask([str(Path.cwd()), parts, settings.model_dump(), b"".join(jobs).decode()])
        yield _ASKED, 0, b""
        while kind != _DONE:
            try:
                kind, seconds, body = child.replies.get(timeout=patience)
            except queue.Empty:
                raise VideoError(
                    recording.parts[0],
                    f"stalled the decoder for {round(patience, 1):g} s. Copy or export it "
                    "again, or raise video.stall_seconds if its disk is slow.",
                    passing=True,
                ) from None
            if kind == _DIED:
                raise VideoError(
                    recording.parts[0],
                    f"crashed the decoder (exit status {seconds:g}). Copy or export it again.",
                    passing=True,
                )
            reusable = kind in (_DONE, _FAILED)
            if kind == _FAILED:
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

    threading.Thread(target=send, daemon=True).start()
    threading.Thread(target=take_jobs, daemon=True).start()
    while True:
        folder, parts, values, asked = json.loads(jobs.get())
        os.chdir(folder)
        recording, settings = Recording("", tuple(map(Path, parts))), VideoSettings(**values)
        unsent.maxsize = min(_MOST_AHEAD, _AHEAD_PIXELS // settings.size**2)
        samples = sample(recording, settings)
        try:
            if _PROBED in asked.encode():
                facts = probe(recording, settings)
                reply(_PROBED, facts.duration, json.dumps(astuple(facts)).encode())
            while _SAMPLE in asked.encode():
                reply(_SAMPLE, *next(samples))
            reply(_DONE, 0)
        except StopIteration as end:
            reply(_DONE, end.value)
        except VideoError as error:
            reply(_FAILED, 0, json.dumps([str(error.path), error.reason, error.passing]).encode())


if __name__ == "__main__":
    _serve()
