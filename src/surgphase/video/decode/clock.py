"""From the timestamps that containers hold to one steady clock, in microseconds.

It works on packets, before decoding, so that a frame's time does not depend on which other
frames are decoded. Packets arrive in decoding order, which may differ from the order shown.

An MPEG program stream stamps blocks of bytes and not frames. Where a frame begins at the edge of a
block, a neighbour may get its timestamp, and FFmpeg's guesses for the next few go wrong with it.
Only the times of decoding can be checked against a count of frames, so all others come from them.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, tee

import av
from av.video.stream import VideoStream

type Packet = av.Packet[VideoStream]

SECOND = 1_000_000
# In a broadcast container, a longer leap ahead is a new clock and not a pause.
LONGEST_GAP = 600 * SECOND
BROADCAST = {"mpegts", "mpeg"}

_UNSTAMPED = {"h264", "hevc", "mpegvideo", "m4v", "mjpeg", "mpjpeg"}
_STAMPED_IN_DECODING_ORDER = {"avi", "asf", "mpeg"}
_MAX_REORDERING = 16  # H.264 and HEVC show a frame before at most this many decoded earlier.

TELLS_ITS_ORDER = {"mpeg1video", "mpeg2video"}

_LOOKAHEAD = 128  # Packets within which a true timestamp follows a stray one.
_FURTHEST_STRAY = 8  # Frames.
# The start code, ten bits of the picture's number, and three of its type.
_PICTURE = re.compile(b"\x00\x00\x01\x00.(.)", re.DOTALL)
_B_PICTURE = 3


def container_name(stream: VideoStream) -> str:
    return stream.container.format.name.partition(",")[0]


def has_timestamps(stream: VideoStream) -> bool:
    return container_name(stream) not in _UNSTAMPED


class Clock:
    """Restamps one stream. `arrival` gives the time, in seconds, for a live source with none."""

    def __init__(self, stream: VideoStream, arrival: Callable[[], float] | None = None) -> None:
        self._stamped = has_timestamps(stream)
        self._broadcast = container_name(stream) in BROADCAST
        self._no_pts = container_name(stream) in _STAMPED_IN_DECODING_ORDER or not self._stamped
        self._reordering = stream.codec_context.reorder_depth
        self._program = container_name(stream) == "mpeg"
        self._told_order = (
            self._program and self._reordering > 0 and stream.codec_context.name in TELLS_ITS_ORDER
        )
        self._tick = float(SECOND * (stream.time_base or 1))
        self._period = round(SECOND / (stream.guessed_rate or 25))
        self._arrival = arrival
        self.rounding = round(0.6 * self._tick) if self._tick <= SECOND / 1000 else 0
        """How much too late a timestamp may be, from being rounded to the container's unit."""
        self.end = 0
        """When the last frame so far leaves the screen."""

    @property
    def knows_packets(self) -> bool:
        """Whether a packet's `pts` is the time of its own frame, and not just of some frame."""
        return self._told_order or not (self._no_pts and self._reordering)

    def time_of(self, frame: av.VideoFrame) -> int | None:
        """Otherwise it is the time of the later packet that pushed the frame out of the decoder."""
        return frame.pts if self.knows_packets else frame.dts

    def restamp(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        packets = self._in_microseconds(packets)
        if self._program:
            packets = counted(packets)
        packets = self._across_restarts(_without_glitches(packets))
        return self._reordered(packets) if self._told_order else packets

    def _reordered(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        for packet in in_order_shown(packets):
            if packet.pts is not None:
                self.end = max(self.end, packet.pts + (packet.duration or 0))
            packet.dts = packet.pts
            yield packet

    def _in_microseconds(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        elapsed = 0
        for packet in packets:
            duration = round((packet.duration or 0) * self._tick)
            packet.duration = duration if duration > 0 else self._period
            if self._stamped:
                pts, dts = packet.dts if self._no_pts else packet.pts, packet.dts
                packet.pts = None if pts is None else self._microseconds(pts)
                packet.dts = None if dts is None else self._microseconds(dts)
            elif self._arrival:
                packet.pts = packet.dts = round(self._arrival() * SECOND)
            else:
                packet.pts = packet.dts = round(elapsed * self._tick)
                elapsed += round(packet.duration / self._tick)
            yield packet

    def _microseconds(self, ticks: int) -> int:
        return max(-(2**60), min(round(ticks * self._tick), 2**60))

    def _across_restarts(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Where the timestamps start afresh, carry on from the end of the last frame."""
        recent: deque[int] = deque(maxlen=_MAX_REORDERING + 1)
        shift = latest = 0
        for packet in packets:
            if packet.is_discard:  # Cut by an edit list: decoded for others, but never shown.
                packet.pts = None
            elif packet.pts is None:
                self.end += packet.duration or 0
            else:
                time = packet.pts + shift
                reordered = len(recent) <= _MAX_REORDERING or time >= min(recent)
                went_back = recent and time < latest and (packet.is_keyframe or not reordered)
                leapt = recent and self._broadcast and time - latest > LONGEST_GAP
                if went_back or leapt:
                    shift, time = self.end - packet.pts, self.end
                if not recent or time >= latest:
                    latest, self.end = time, time + (packet.duration or 0)
                recent.append(time)
                packet.pts = time
            packet.dts = packet.pts
            yield packet


def _without_glitches(packets: Iterable[Packet]) -> Iterator[Packet]:
    """Unstamp a lone packet that is far from both neighbours, lest it shift all that follows."""
    previous: int | None = None
    suspect: Packet | None = None
    for packet in packets:
        dts = packet.dts
        if suspect is not None:
            if (
                previous is not None
                and dts is not None
                and suspect.dts is not None
                and previous <= dts
                and not previous - SECOND <= suspect.dts <= dts + SECOND
            ):
                suspect.pts = None
            else:
                previous = suspect.dts
            yield suspect
            suspect = None
        if dts is not None and previous is not None and abs(dts - previous) > SECOND:
            suspect = packet
        else:
            previous = previous if dts is None else dts
            yield packet
    if suspect is not None:
        yield suspect


def counted(packets: Iterable[Packet]) -> Iterator[Packet]:
    """Count on from the packet before where a `dts` is missing or stray. `pts` becomes the same."""
    rest, due = iter(packets), None
    while (packet := next(rest, None)) is not None:
        period = packet.duration or 1
        if packet.dts is None and due is None:
            rest, ahead = tee(rest)
            packet.dts = next(
                (start for start in _starts(ahead, period) if start is not None), None
            )
        elif packet.dts is None:
            packet.dts = due
        elif due is not None and _is_some_frames(packet.dts - due, period):
            rest, ahead = tee(rest)
            starts = list(_starts(ahead, period))
            # After frames were dropped, no later timestamp comes back to the count.
            comes_back = any(each is not None and abs(each - due) < period / 8 for each in starts)
            if comes_back or len(starts) < _LOOKAHEAD:
                packet.dts = due
        packet.pts = packet.dts
        due = None if packet.dts is None else packet.dts + period
        yield packet


def in_order_shown(packets: Iterable[Packet]) -> Iterator[Packet]:
    """MPEG-1 and -2 show a B-frame as it is decoded, and any other as the next such one is."""
    held: list[Packet] = []
    for packet in packets:
        picture = _PICTURE.search(memoryview(packet))
        if not picture or picture[1][0] >> 3 & 7 != _B_PICTURE or len(held) > _LOOKAHEAD:
            if held:
                held[0].pts = packet.pts
            yield from held
            held = []
        held.append(packet)
    if held and (last := held[-1].pts) is not None:
        held[0].pts = last + (held[-1].duration or 0)
    yield from held


def _starts(ahead: Iterator[Packet], period: int) -> Iterator[int | None]:
    """The `dts` that each packet ahead implies for the one before them all."""
    for steps, packet in enumerate(islice(ahead, _LOOKAHEAD), 1):
        yield None if packet.dts is None else packet.dts - steps * period


def _is_some_frames(error: int, period: int) -> bool:
    frames = round(error / period)
    return 0 < abs(frames) <= _FURTHEST_STRAY and abs(error - frames * period) < period / 8
