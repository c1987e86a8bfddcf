"""Choosing the packets that the sampled frames need, so that the others are never decoded.

Three things are left out, none of which changes a pixel of a sampled frame: frames that no other
refers to, the rest of a group of pictures after its last sampled frame, and whole groups.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from av.video.codeccontext import VideoCodecContext

from surgphase.video.decode.clock import Packet

_SLICE, _IDR_SLICE = 1, 5
_PARAMETER_SETS = (7, 8)
_START_CODE = re.compile(b"\x00\x00\x01(?=(..))", re.DOTALL)


_LOOKAHEAD = 48  # Packets: more than lie between two frames that are shown in succession.
_MAX_HELD_BYTES = 64 * 2**20
_CAN_SKIP_UNREFERENCED = {"h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"}


class Picture(Enum):
    IDR = auto()
    INTRA = auto()
    PREDICTED = auto()


def picture_kind(packet: memoryview, extradata: bytes | None) -> Picture:
    """Containers also flag the start of a gradual refresh as a keyframe, though it is predicted."""
    for header, first in _unit_heads(packet, extradata or b""):
        if header & 31 == _IDR_SLICE:
            return Picture.IDR
        if header & 31 == _SLICE:
            # Exp-Golomb codes: first macroblock 0 (1), then slice type 2 (011) or 7 (0001000).
            intra = first >> 4 == 0b1011 or first == 0b10001000
            return Picture.INTRA if intra else Picture.PREDICTED
    return Picture.PREDICTED


def is_disposable(packet: memoryview, extradata: bytes | None) -> bool:
    """Whether no other frame refers to this one, nor to settings that come with it."""
    for header, _ in _unit_heads(packet, extradata or b""):
        if header & 31 in (_SLICE, _IDR_SLICE, *_PARAMETER_SETS):
            return header == _SLICE  # Its upper bits, `nal_ref_idc`, are zero.
    return False


def _unit_heads(packet: memoryview, extradata: bytes) -> Iterator[bytes]:
    """The first two bytes of each unit. MP4 and Matroska give lengths, the others start codes."""
    if len(extradata) < 5 or extradata[0] != 1:
        yield from (match[1] for match in _START_CODE.finditer(packet))
        return
    width, position = (extradata[4] & 3) + 1, 0
    while position + width + 2 <= len(packet):
        yield bytes(packet[position + width : position + width + 2])
        position += width + int.from_bytes(packet[position : position + width])


class Step(NamedTuple):
    packet: Packet
    wanted: bool = True
    """If not, it is decoded only where other frames refer to it."""
    reset: bool = False
    """The decoder must first forget what came before, as after a seek."""


def plan(
    packets: Iterable[Packet],
    sample_after: Callable[[int], int],
    codec: VideoCodecContext,
    interlaced: bool,
) -> Iterator[Step]:
    """`sample_after` gives the number of the first sample at or after a timestamp."""
    # H.264 may hold a frame's two fields in two packets, which must stay together.
    fields = interlaced and codec.name == "h264"
    selective = codec.name in _CAN_SKIP_UNREFERENCED and not fields
    # The decoder would skip these itself, but only after waking a thread for each.
    sifts = selective and codec.name == "h264"
    held: list[Step] = []
    held_bytes, follows_wanted = 0, False
    for packet, shown, independent in _look_ahead(packets, sample_after):
        wanted = shown or (fields and follows_wanted) or packet.has_sidedata("new_extradata")
        follows_wanted = shown
        reset = False
        if independent and held and (kind := _kind(packet, codec)) is not Picture.PREDICTED:
            held, held_bytes, reset = [], 0, kind is not Picture.IDR
        held.append(Step(packet, wanted or not selective, reset))
        held_bytes += packet.size
        if wanted or held_bytes > _MAX_HELD_BYTES:
            for step in held:
                data = memoryview(step.packet)
                if step.wanted or not (sifts and is_disposable(data, codec.extradata)):
                    yield step
            held, held_bytes = [], 0


def _kind(keyframe: Packet, codec: VideoCodecContext) -> Picture:
    if codec.name == "h264":
        return picture_kind(memoryview(keyframe), codec.extradata)
    return Picture.IDR if codec.codec.intra_only else Picture.INTRA


def _look_ahead(
    packets: Iterable[Packet], sample_after: Callable[[int], int]
) -> Iterator[tuple[Packet, bool, bool]]:
    """Each packet, whether it is wanted, and whether it frees later frames from earlier packets.

    Of the frames that lead up to a sample, the latest is the one on screen. A keyframe frees what
    follows unless a wanted frame is decoded after it but shown before it.
    """
    window: deque[tuple[Packet, int | None, int]] = deque()  # With its time and its sample.
    latest: dict[int, int] = {}
    unsure = 0  # A frame with no timestamp is timed by its neighbours, so all of them are wanted.

    def release() -> tuple[Packet, bool, bool]:
        packet, pts, sample = window.popleft()
        if unsure:
            return packet, True, False
        if pts is None:
            return packet, False, False
        independent = packet.is_keyframe and not any(
            time is not None and pts > time >= latest.get(k, time) for _, time, k in window
        )
        return packet, pts >= latest.get(sample, pts), independent

    for packet in packets:
        sample = 0
        if (pts := packet.pts) is not None:
            sample = sample_after(pts)
            latest[sample] = max(pts, latest.get(sample, pts))
            if len(latest) > 2 * _LOOKAHEAD:
                del latest[next(iter(latest))]
        elif not packet.is_discard:
            unsure = 2 * _LOOKAHEAD
        window.append((packet, pts, sample))
        if len(window) > _LOOKAHEAD:
            yield release()
            unsure = max(0, unsure - 1)
    while window:
        yield release()
