"""A video file, bare or inside DICOM."""

import io
import statistics
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import Self

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from surgphase.video.decode import dicom
from surgphase.video.decode.clock import (
    BROADCAST,
    LONGEST_GAP,
    SECOND,
    Clock,
    container_name,
    has_timestamps,
)
from surgphase.video.decode.dicom import Extent, ExtentReader
from surgphase.video.decode.track import Track, container_crop, demux, video_stream, video_tracks
from surgphase.video.decode.truncation import CUT_SHORT, Ending, is_cut_short
from surgphase.video.display import shown_size
from surgphase.video.faults import INPUT_ERRORS
from surgphase.video.recording import Unusable, VideoFacts
from surgphase.video.sampling import Sampler, Shown

# FFmpeg goes by content, not by extension. No format here refers to other files or to URLs, and
# no protocol has the name "none".
_SELF_CONTAINED = {
    "format_whitelist": "mov,matroska,avi,asf,flv,mxf,mpegts,mpeg,mpegvideo,m4v,h264,hevc",
    "protocol_whitelist": "none",
}
_STATES_ITS_SIZE = {"mov", "matroska", "avi", "asf"}
_READ_BYTES = 2**17
_SPOT_CHECKS = 64
_SPOT_CHECK_FROM_BYTES = 32 * 2**20  # A smaller file is as quickly read through.


class VideoFile:
    def __init__(self, path: Path, track: int | None) -> None:
        self.path, self._track = path, track
        self.end = 0.0
        self._extents = [Extent(path, 0, path.stat().st_size)]
        self._options = _SELF_CONTAINED
        if not self._extents[0].size:
            raise Unusable("is empty. Copy it again.")
        if dicom.is_dicom(path):
            self._extents, rate = dicom.video_stream(path)
            if rate:  # FFmpeg takes it for a bare stream that states none.
                self._options = _SELF_CONTAINED | {"framerate": str(rate)}

    def absorb(self, following: Self) -> bool:
        """Append the next file if the two are one stream, which a recorder may cut at any byte."""
        with self.opened() as (container, stream):
            if container_name(stream) not in BROADCAST or container.duration is None:
                return False
            kind = container_name(stream), stream.id, stream.codec_context.name
            end = (container.start_time or 0) + container.duration
        try:
            with following.opened() as (container, stream):
                same = kind == (container_name(stream), stream.id, stream.codec_context.name)
                joins = same and abs((container.start_time or 0) - end) < av.time_base
        except Unusable:  # It is reported under its own name when its turn comes.
            return False
        if joins:
            self._extents = self._extents + following._extents
        return joins

    def facts(self) -> VideoFacts:
        with self.opened() as (container, stream):
            self._check_whole(stream)
            track = Track(stream, demux(container, stream), threads=False)
            end = _quick_end(container, stream)
            size = shown_size(track.first, track.pixel_aspect)
            counted = stream.average_rate if container_name(stream) == "mov" else None
            rate = float(counted or stream.guessed_rate or 25)
            reading, remark = ["cropped"] * any(container_crop(stream)), ""
            if len(tracks := video_tracks(container)) > 1:
                number = [each.index for each in tracks].index(stream.index) + 1
                reading.append(f"track {number}")
                remark = f"of its {len(tracks)} video tracks, number {number} is read"
        duration = self._skimmed_duration() if end is None else (end - track.origin) / SECOND
        return VideoFacts(duration, rate, *size, ", ".join(reading), remark)

    def glances(self, count: int) -> Iterator[Shown]:
        """The first frame, and keyframes from all over the file. Their times are not given."""
        with self.opened() as (container, stream):
            by_time = has_timestamps(stream) and container_name(stream) not in BROADCAST
            for spot in range(count + 1):
                with suppress(Unusable, *INPUT_ERRORS):  # Damage is for the decoding to judge.
                    if spot and by_time:
                        length = container.duration or 0
                        container.seek((container.start_time or 0) + length * spot // count)
                    elif spot:
                        place = (container.size or 0) * spot // (count + 1)
                        container.seek(place, unsupported_byte_offset=True)
                    track = Track(stream, demux(container, stream), threads=False)
                    yield Shown(0, track.first, track.pixel_aspect)

    def frames(self, start: float, sampler: Sampler) -> Generator[Shown]:
        """The frames on screen at sample times, when played from `start`. Sets `end`."""
        with self.opened() as (container, stream):
            self._check_whole(stream)
            packets, ending = demux(container, stream), None
            if container_name(stream) not in _STATES_ITS_SIZE:
                ending = Ending()
                packets = ending.watch(packets)
            track = Track(stream, packets, threads=True)
            yield from track.frames(start, sampler)
            if ending:
                with self.opened() as (_, unused):
                    if ending.is_cut(unused):
                        raise Unusable(CUT_SHORT)
            self.end = start + track.duration

    @contextmanager
    def opened(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        with ExtentReader(self._extents) as file:
            try:
                container = av.open(file, "r", options=self._options, buffer_size=_READ_BYTES)
            except INPUT_ERRORS:
                raise Unusable(
                    "is not a video in a known format, or is cut short. Copy or export it again."
                ) from None
            with container, reading():
                yield container, video_stream(container, self._track)

    def _check_whole(self, stream: VideoStream) -> None:
        with io.BufferedReader(ExtentReader(self._extents)) as file:
            if is_cut_short(file, container_name(stream)):
                raise Unusable(CUT_SHORT)
            if container_name(stream) == "mov" and (frames := len(stream.index_entries)):
                last = stream.index_entries[frames - 1]
                file.seek(max(0, last.pos))
                if last.size and not any(file.read(min(last.size, 4096))):
                    raise Unusable(CUT_SHORT)

    def _skimmed_duration(self) -> float:
        with self.opened() as (container, stream):
            track = Track(stream, demux(container, stream), threads=False)
            track.skim()
            return track.duration


@contextmanager
def reading() -> Iterator[None]:
    """Around the use of an open file."""
    try:
        yield
    except INPUT_ERRORS as error:
        raise Unusable(f"is damaged ({error.strerror}). Copy it again.") from None


def _quick_end(container: InputContainer, stream: VideoStream) -> int | None:
    """When the last frame ends, from the file's tail alone; None if only reading it all can tell.

    A header's duration will not do: it may be missing, or count the sound, or time before the
    first frame.
    """
    try:
        if container_name(stream) in BROADCAST:
            if not runs_steadily(container, stream):
                return None
        elif has_timestamps(stream) and container.duration and stream.time_base:
            beyond = (abs(container.start_time or 0) + container.duration) / av.time_base
            container.seek(int(beyond / stream.time_base), stream=stream)
        else:
            return None
        clock = Clock(stream)
        tail = clock.restamp(demux(container, stream))
        return clock.end if sum(packet.pts is not None for packet in tail) else None
    except INPUT_ERRORS:
        return None


def runs_steadily(container: InputContainer, stream: VideoStream) -> bool:
    """Look for a restart of the timestamps at even steps, ending near the end of the file."""
    size = container.size or 0
    if size < _SPOT_CHECK_FROM_BYTES:
        return False
    times = []
    near_end = size - min(size // _SPOT_CHECKS, 2**21)
    for spot in range(_SPOT_CHECKS + 1):
        container.seek(near_end * spot // _SPOT_CHECKS, unsupported_byte_offset=True)
        packets = Clock(stream).restamp(islice(demux(container, stream), 64))
        time = next((packet.pts for packet in packets if packet.pts is not None), None)
        if time is None:
            return False
        times.append(time)
    steps = [later - earlier for earlier, later in pairwise(times)]
    return min(steps) > 0 and max(steps) < statistics.median(steps) + LONGEST_GAP / 2
