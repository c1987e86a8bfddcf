"""A recording's pictures as people see them, at any time and size, with its masks."""

import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import numpy as np
from av.video.reformatter import VideoReformatter

from surgphase.config.sections import VideoSettings
from surgphase.video import faults
from surgphase.video.decode.seeking import Seeker
from surgphase.video.preprocessing import Pixels, Size, rendered
from surgphase.video.recording import Recording, VideoError, blame

_EXIT_SECONDS = 2  # From the closing of a process's pipe to its end
_ROUNDING = 1e-5


class Still(NamedTuple):
    """A frame that is on screen over `[start, end)`."""

    start: float
    end: float
    rgb: Pixels


# From a size, a time and a slack, as `Seeker.frame_at` takes them. Raises VideoError.
Stills = Callable[[Size, float, float], Still]


def open_stills(recording: Recording, settings: VideoSettings) -> Stills:
    seeker, reformatter = Seeker(recording, settings), VideoReformatter()

    def still(size: Size, time: float, slack: float) -> Still:
        shown = seeker.frame_at(time, slack)
        with blame(recording.parts[0]):
            rgb = rendered(shown.frame, recording.masks, reformatter, size)
        return Still(shown.time, seeker.until(), rgb)

    return still


def played(stills: Stills, size: Size, times: Iterable[float]) -> Iterator[Still]:
    """One for each of the ascending times. A frame that stays on screen is fetched once."""
    still = None
    for time in times:
        if still is None or time >= still.end - _ROUNDING:
            still = stills(size, time, 0)
        yield still


class StillsProcess:
    """Pictures from a child process, which is started again after a crash or a stall."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[BaseProcess, Connection] | None = None
        self._started = False

    def still(
        self,
        recording: Recording,
        stamp: str,
        settings: VideoSettings,
        size: Size,
        time: float,
        slack: float,
    ) -> Still:
        """`stamp` changes when the files do."""
        with self._lock:
            process, pipe = self.start()
            if not self._started:
                if self._receive(pipe, faults.START_SECONDS) is None:
                    raise faults.failed_start(self._abandon(process))
                self._started = True
            with suppress(OSError):  # If it has died, the lack of a reply says so.
                pipe.send((recording, stamp, settings, size, time, slack))
            if (reply := self._receive(pipe, settings.stall_seconds)) is None:
                if (status := self._abandon(process)) is None:
                    raise faults.stall(recording.parts[0], settings.stall_seconds)
                raise faults.death(recording.parts[0], status)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def start(self) -> tuple[BaseProcess, Connection]:
        if self._child is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=[theirs], daemon=True)
            process.start()
            theirs.close()
            self._child, self._started = (process, ours), False
        return self._child

    def close(self) -> None:
        if self._child:
            self._child[0].kill()
            self._child[1].close()
            self._child = None

    def _receive(self, pipe: Connection, patience: float) -> Still | Exception | None:
        """None if the child has ended, or stays silent."""
        with suppress(EOFError, OSError):
            return pipe.recv() if pipe.poll(patience) else None
        return None

    def _abandon(self, process: BaseProcess) -> int | None:
        """Returns its exit status, or None if it had to be killed."""
        process.join(_EXIT_SECONDS)
        status = process.exitcode
        self.close()
        return status


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.

    @lru_cache(maxsize=3)
    def opened(recording: Recording, _stamp: str, settings: VideoSettings) -> Stills:
        return open_stills(recording, settings)

    def still(
        recording: Recording, stamp: str, settings: VideoSettings, *asked: Any
    ) -> Still | Exception:
        try:
            return opened(recording, stamp, settings)(*asked)
        except Exception as error:
            opened.cache_clear()
            known = isinstance(error, VideoError)
            return error if known else faults.fault(recording.parts[0], error)

    with suppress(EOFError, OSError):  # The parent has gone.
        pipe.send(Still(0, 0, np.zeros(0, np.uint8)))  # It says that the child has started.
        while True:
            pipe.send(still(*pipe.recv()))
