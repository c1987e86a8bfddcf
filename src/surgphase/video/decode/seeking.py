"""The picture at any time of a recording, on the same clock as its samples."""

import multiprocessing
import signal
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, lru_cache
from itertools import accumulate, dropwhile, islice, tee
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import NamedTuple

import av

from surgphase.config.sections import VideoSettings
from surgphase.video.decode.clock import BROADCAST, SECOND, Clock, container_name, has_timestamps
from surgphase.video.decode.file import VideoFile, runs_steadily
from surgphase.video.decode.reader import FrameFolder, open_parts
from surgphase.video.decode.track import Track, demux
from surgphase.video.preprocessing import Framer
from surgphase.video.recording import Recording, Unusable, VideoError, blame
from surgphase.video.sampling import Sample, Shown

_NEAR = 2.0  # Seconds ahead, up to which decoding on is quicker than seeking
_ROUNDING = 5e-6
_PACKETS_A_BLOCK = 256  # More than start in the block of bytes that a packet's position names


class _Keyframe(NamedTuple):
    time: float
    position: int
    size: int


class _FileSeeker:
    """Seeks by timestamps where they run steadily, and otherwise by an index of its own."""

    def __init__(self, file: VideoFile) -> None:
        self._file, self._stack = file, ExitStack()
        first = self._from_the_start()
        self._origin, self._lag = first.origin, first.lag
        self._steady = has_timestamps(self._stream)
        if container_name(self._stream) in BROADCAST:
            self._steady = runs_steadily(self._container, self._stream)
        self._shown: Shown | None = None
        self._following: Shown | None = None
        self._frames: Iterator[Shown] = iter(())

    def frame_at(self, time: float, slack: float) -> Shown:
        time += _ROUNDING
        if self._shown is None or not 0 <= time - self._shown.time <= max(_NEAR, slack):
            track, start = self._seek(time)
            self._shown, self._following = Shown(start, track.first), None
            self._frames = track.frames(start)
        while self._shown.time < time - slack:
            self._following = self._following or next(self._frames, None)
            if self._following is None or self._following.time > time:
                break
            self._shown, self._following = self._following, None
        return self._shown

    def _from_the_start(self) -> Track:
        self._stack.close()
        self._container, self._stream = self._stack.enter_context(self._file.opened())
        return Track(self._stream, demux(self._container, self._stream), threads=True)

    def _seek(self, time: float) -> tuple[Track, float]:
        """From a keyframe at or before `time`, and that frame's time. A seek may land late."""
        back = 0.0
        while back < time:
            with suppress(Unusable, av.FFmpegError):
                track, start = (self._by_time if self._steady else self._by_index)(time - back)
                start += (track.lag - self._lag) / SECOND  # Frames that needed earlier ones
                if start <= time and (track.lag or not self._lag):  # The very last has no stamp.
                    return track, start
            back = 2 * back + 1
        return self._from_the_start(), 0.0

    def _by_time(self, time: float) -> tuple[Track, float]:
        stamp = (time + self._origin / SECOND) / (self._stream.time_base or 1)
        self._container.seek(int(stamp), stream=self._stream)
        track = Track(self._stream, demux(self._container, self._stream), threads=True)
        return track, (track.origin - self._origin) / SECOND

    def _by_index(self, time: float) -> tuple[Track, float]:
        if not (after := bisect_right(self._index, time, key=lambda each: each.time)):
            return self._from_the_start(), 0.0
        key = self._index[after - 1]
        self._container.seek(key.position, unsupported_byte_offset=True)
        packets, ahead = tee(demux(self._container, self._stream))
        if not any(each.size == key.size for each in islice(ahead, _PACKETS_A_BLOCK)):
            raise Unusable("has no keyframe there.")
        packets = dropwhile(lambda each: each.size != key.size, packets)
        return Track(self._stream, packets, threads=True), key.time

    @cached_property
    def _index(self) -> list[_Keyframe]:
        """It takes one reading of the file, and no decoding."""
        with self._file.opened() as (container, stream):
            packets = dropwhile(lambda each: not each.is_keyframe, demux(container, stream))
            return [
                _Keyframe((each.pts - self._origin) / SECOND, each.pos, each.size)
                for each in Clock(stream).restamp(packets)
                if each.is_keyframe and each.pts is not None and each.pos is not None
            ]


class Seeker:
    """Raises VideoError. Times that follow each other closely need no seeking."""

    def __init__(self, recording: Recording, settings: VideoSettings) -> None:
        self._parts = open_parts(recording, settings)
        with blame(recording.parts[0]):
            self._starts = [0, *accumulate(part.facts().duration for part in self._parts[:-1])]
        self._open: tuple[VideoFile, _FileSeeker] | None = None

    def frame_at(self, time: float, slack: float = 0) -> Shown:
        """The frame on screen at `time`, or one up to `slack` seconds earlier if it is cheaper."""
        number = max(0, bisect_right(self._starts, time + _ROUNDING) - 1)
        part, start = self._parts[number], self._starts[number]
        with blame(part.path):
            if isinstance(part, FrameFolder):
                shown = part.frame_at(time - start + _ROUNDING)
            else:
                if self._open is None or self._open[0] is not part:
                    self._open = part, _FileSeeker(part)
                shown = self._open[1].frame_at(time - start, slack)
        return Shown(start + max(shown.time, 0), shown.frame)  # Rounding may put it earlier.


class SeekerProcess:
    """Pictures from a child process, which is started again after a crash or a stall."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[BaseProcess, Connection] | None = None

    def picture(
        self, recording: Recording, stamp: str, settings: VideoSettings, time: float, slack: float
    ) -> Sample:
        """As `Seeker.frame_at`, framed by `settings`. `stamp` changes when the files do."""
        with self._lock:
            pipe = self.start()
            try:
                pipe.send((recording, stamp, settings.model_dump_json(), time, slack))
                reply = pipe.recv() if pipe.poll(settings.stall_seconds) else None
            except (EOFError, OSError):
                reply = None
            if reply is None:
                self.stop()
                reason = "crashed or stalled the decoder. Copy or export it again."
                raise VideoError(recording.parts[0], reason, passing=True)
        if not isinstance(reply, Sample):
            raise reply
        return reply

    def start(self) -> Connection:
        if self._child is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=[theirs], daemon=True)
            process.start()
            theirs.close()
            self._child = process, ours
        return self._child[1]

    def stop(self) -> None:
        if self._child:
            self._child[0].kill()
            self._child[1].close()
            self._child = None


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.

    @lru_cache(maxsize=3)
    def opened(recording: Recording, _stamp: str, settings: str) -> tuple[Seeker, Framer]:
        video = VideoSettings.model_validate_json(settings)
        return Seeker(recording, video), Framer(video)

    with suppress(EOFError, OSError):
        while True:
            recording, stamp, settings, time, slack = pipe.recv()
            try:
                seeker, framer = opened(recording, stamp, settings)
                shown = seeker.frame_at(time, slack)
                pipe.send(Sample(shown.time, framer(shown.frame)))
            except VideoError as error:
                opened.cache_clear()
                pipe.send(error)
