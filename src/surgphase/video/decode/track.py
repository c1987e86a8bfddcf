"""Decoding a container's video into frames with times, for files and live streams alike."""

import heapq
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, dropwhile, islice
from typing import cast

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from surgphase.core.processes import usable_cores
from surgphase.video.decode.clock import (
    BROADCAST,
    SECOND,
    Clock,
    Packet,
    container_name,
    has_timestamps,
)
from surgphase.video.decode.skipping import Step, plan
from surgphase.video.faults import INPUT_ERRORS
from surgphase.video.recording import Unusable, check_size
from surgphase.video.sampling import Sampler, Shown

_MAX_LEAD_IN = 2000  # Packets from the first keyframe within which a picture must appear.
_MAX_LOST_SECONDS = 10
_THUMBNAIL_FRAMES = 20  # A track with this many times fewer frames than another is a thumbnail.
_SMALLEST_STANDARD = 128  # No camera's picture has a shorter side.


def _threads() -> int:
    """Twice FFmpeg's own choice, since frames wait for those they refer to. One core needs one."""
    cores = usable_cores()
    return 1 if cores == 1 else min(16, 2 * (cores + 1))


def video_tracks(container: InputContainer) -> list[VideoStream]:
    """In the file's order, without cover art. Users count them from 1."""
    return [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]


def video_stream(container: InputContainer, track: int | None = None) -> VideoStream:
    """That track, or else the one that players show: the default, or the first. No thumbnail."""
    if not (tracks := video_tracks(container)):
        raise Unusable("holds no video, only sound or data.")
    if track and not 1 <= track <= len(tracks):
        raise Unusable(f"has no video track {track}, only {len(tracks)}. Choose one that it has.")

    def preference(stream: VideoStream) -> tuple[bool, bool, int]:
        default = bool(stream.disposition & Disposition.default)
        rendition = stream.metadata.get("variant_bitrate", "")  # A playlist's are of one picture.
        return not _is_thumbnail(stream, tracks), default, int(rendition.isdecimal() and rendition)

    stream = tracks[track - 1] if track else max(tracks, key=preference)
    if stream.codec_context is None:  # Another track may be another camera, so it will not do.
        raise Unusable("uses a video codec that cannot be decoded. Export it as H.264.")
    check_size(stream.codec_context.width, stream.codec_context.height)
    return stream


def _is_thumbnail(stream: VideoStream, tracks: list[VideoStream]) -> bool:
    """Flagged as one, or with a small part of another track's frames, or tiny beside it."""
    codec = stream.codec_context
    tiny = codec is not None and min(codec.width, codec.height) < _SMALLEST_STANDARD
    return (
        bool(stream.disposition & (Disposition.timed_thumbnails | Disposition.still_image))
        or _THUMBNAIL_FRAMES * _frame_count(stream) < max(map(_frame_count, tracks))
        or (tiny and any(4 * area(stream) < area(each) for each in tracks if each.codec_context))
    )


def _frame_count(stream: VideoStream) -> float:
    """Roughly, by the header. Matroska gives a track's own duration only in a tag."""
    seconds = (cast("InputContainer", stream.container).duration or av.time_base) / av.time_base
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        seconds = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return stream.frames or seconds * float(stream.average_rate or 0)


def container_crop(stream: VideoStream) -> tuple[int, ...]:
    """The pixels that players cut off the top, bottom, left and right, after decoding."""
    crop = stream.codec_context.coded_side_data.get("frame_cropping", bytes(16))
    return struct.unpack_from("<4I", crop)


def area(stream: VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height


def demux(container: InputContainer, *streams: VideoStream) -> Iterator[Packet]:
    """The packets with data, of every stream if none is named."""
    return (cast("Packet", packet) for packet in container.demux(*streams) if packet.size)


class Track:
    """Decodes the first picture at once: time is counted from it."""

    def __init__(
        self,
        stream: VideoStream,
        packets: Iterable[Packet],
        *,
        threads: bool,
        arrival: Callable[[], float] | None = None,
    ) -> None:
        self._codec = stream.codec_context
        if not self._codec.is_open:  # After a seek it is.
            self._codec.thread_type = "AUTO"
            self._codec.thread_count = _threads() if threads else 1
        self._clock, self._crop = Clock(stream, arrival), container_crop(stream)
        self._stated_aspect = stream.sample_aspect_ratio
        self._aspect_varies = container_name(stream) in BROADCAST or not has_timestamps(stream)

        rest = self._clock.restamp(dropwhile(lambda packet: not packet.is_keyframe, packets))
        lead_in, frames = [], []
        for packet in islice(rest, _MAX_LEAD_IN):
            lead_in.append(packet)
            if frames := self._decode(packet):
                break
        if not (frames := frames or self._decode(None)):
            raise Unusable("holds no picture that can be decoded. Copy or export it again.")
        self._codec.flush_buffers()
        self._packets = chain(lead_in, rest)
        self.first = frames[0]
        begin, stamp = lead_in[0].pts or 0, self._clock.time_of(self.first)
        stamp = begin if stamp is None else stamp
        self.origin = stamp if self._clock.knows_packets else begin
        self.lag = stamp - self.origin  # By which the first picture's stamp trails its packet's
        self.lead_in = self.origin - begin  # A gradual refresh gives no picture until it is whole.

    @property
    def duration(self) -> float:
        """Seconds read so far."""
        return (self._clock.end - self.origin) / SECOND

    @property
    def pixel_aspect(self) -> float:
        """Of the latest frame. Other containers state one for the whole track."""
        own = self._aspect_varies and self._codec.sample_aspect_ratio
        return float(own or self._stated_aspect or 1)

    def skim(self) -> None:
        """Read to the end without decoding."""
        for _ in self._packets:
            pass

    def frames(self, start: float, sampler: Sampler | None = None) -> Iterator[Shown]:
        """Frames as played from `start`. Some that the `sampler` has no use for are left out."""

        def seconds(stamp: int) -> float:
            return start + (stamp - self._clock.rounding - self.origin) / SECOND

        steps: Iterable[Step] = map(Step, self._packets)
        if sampler and self._clock.knows_packets:
            steps = plan(
                self._packets,
                lambda stamp: sampler.place(seconds(stamp)),
                self._codec,
                self.first.interlaced_frame,
            )
        awaited: list[int] = []
        following = self.origin
        for frame in self._run(steps, awaited):
            check_size(frame.width, frame.height)
            stamp = self._clock.time_of(frame)
            stamp = following if stamp is None else stamp - self.lag
            following = stamp + frame.duration
            self._check_losses(awaited, stamp)
            yield Shown(seconds(stamp), frame, self.pixel_aspect)
        self._check_losses(awaited, self._clock.end)

    def _run(self, steps: Iterable[Step], awaited: list[int]) -> Iterator[av.VideoFrame]:
        for packet, wanted, reset in steps:
            if reset:
                yield from self._decode(None)
                self._codec.flush_buffers()
            if wanted and packet.pts is not None:
                heapq.heappush(awaited, packet.pts)
            self._codec.skip_frame = "DEFAULT" if wanted else "NONREF"
            yield from self._decode(packet)
        yield from self._decode(None)

    def _decode(self, packet: Packet | None) -> list[av.VideoFrame]:
        """A damaged packet gives no frame, and the one before it stays on screen."""
        try:
            frames = self._codec.decode(packet)
            for frame in frames if any(self._crop) else ():
                frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = self._crop
                frame.apply_cropping(unaligned=True)
        except INPUT_ERRORS:
            return []
        return frames

    def _check_losses(self, awaited: list[int], reached: int) -> None:
        """Refuse a long stretch of frames that were asked for and never came."""
        lost = []
        while awaited and awaited[0] <= reached:
            lost.append(heapq.heappop(awaited))
        if len(lost) > 3 and lost[-2] - lost[1] > _MAX_LOST_SECONDS * SECOND:
            begin, end = ((stamp - self.origin) / SECOND for stamp in (lost[0], lost[-1]))
            raise Unusable(
                f"is damaged: no picture decodes from {begin:.0f} s to {end:.0f} s. Copy it again."
            )
