"""The picture at any time of a recording, on the same clock as its samples."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import accumulate, dropwhile, islice, tee
from typing import NamedTuple

from surgphase.config.sections import VideoSettings
from surgphase.video.decode.clock import BROADCAST, SECOND, Clock, container_name, has_timestamps
from surgphase.video.decode.file import VideoFile, reading, runs_steadily
from surgphase.video.decode.reader import FrameFolder, open_parts
from surgphase.video.decode.track import Track, demux
from surgphase.video.display import Display
from surgphase.video.recording import Recording, Unusable, blame
from surgphase.video.sampling import Shown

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
        if self._shown is None or not 0 <= time - self._shown.time <= max(_NEAR, slack):
            track, start = self._seek(time)
            self._shown, self._following = Shown(start, track.first, track.pixel_aspect), None
            self._frames = track.frames(start)
        while self._shown.time < time - slack:
            self._following = self._following or next(self._frames, None)
            if self._following is None or self._following.time > time:
                break
            self._shown, self._following = self._following, None
        return self._shown

    def until(self) -> float:
        assert self._shown is not None
        later = self._shown.time + _ROUNDING  # After a seek, the first frame comes once more.
        if self._following is None or self._following.time <= later:
            self._following = next((each for each in self._frames if each.time > later), None)
        return self._following.time if self._following else math.inf

    def _from_the_start(self) -> Track:
        self._stack.close()
        self._container, self._stream = self._stack.enter_context(self._file.opened())
        return Track(self._stream, demux(self._container, self._stream), threads=True)

    def _seek(self, time: float) -> tuple[Track, float]:
        """From a keyframe at or before `time`, and that frame's time. A seek may land late."""
        back = 0.0
        while back < time:
            with suppress(Unusable), reading():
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
        track = Track(self._stream, packets, threads=True)
        return track, key.time + track.lead_in / SECOND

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
        self._open: tuple[int, _FileSeeker | FrameFolder] | None = None
        self._display = Display()
        self.frame_at(0)  # It sets the recording's shape.

    def frame_at(self, time: float, slack: float = 0) -> Shown:
        """The frame on screen at `time`, or one up to `slack` seconds earlier if it is cheaper."""
        number = max(0, bisect_right(self._starts, time + _ROUNDING) - 1)
        part, start = self._parts[number], self._starts[number]
        with blame(part.path):
            with reading():
                if self._open is None or self._open[0] != number:
                    self._open = number, _FileSeeker(part) if isinstance(part, VideoFile) else part
                shown = self._open[1].frame_at(time - start + _ROUNDING, slack)
            frame = self._display(shown.frame, shown.pixel_aspect)
        # Rounding may put it earlier.
        return shown._replace(time=start + max(shown.time, 0), frame=frame)

    def until(self) -> float:
        """When the frame that `frame_at` last gave leaves the screen. The very last never does."""
        assert self._open is not None
        number, source = self._open
        with blame(self._parts[number].path), reading():
            return min([self._starts[number] + source.until(), *self._starts[number + 1 :]])
