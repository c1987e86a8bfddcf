"""Telling that a file's end is missing, from its container's structure or from its last frame.

FFmpeg plays such a file as far as it goes and reports nothing.
"""

import io
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO
from uuid import UUID

from av.video.stream import VideoStream

from surgphase.video.decode.clock import Packet
from surgphase.video.faults import INPUT_ERRORS

CUT_SHORT = (
    "is cut short. Copy it again. If this is all there is, "
    "save what plays as a new file: ffmpeg -i OLD -c copy NEW.mkv"
)

_ASF_FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_BLANK_END = 2**18  # More zeros than any container pads its end with.


_MAX_BYTES = 64 * 2**20  # A longer group is not checked.


def is_cut_short(file: BinaryIO, container: str) -> bool:
    """`container` is FFmpeg's first name for the format."""
    size = file.seek(0, io.SEEK_END)
    end = size
    match container:
        case "mov":  # It may rightly end in zeros: padding, or silence.
            return _mp4_end(file) > size
        case "mpegts":
            return not _ends_on_a_packet(_read(file, max(0, size - 408), 408))
        case "matroska":
            end = _matroska_end(_read(file, 0, 1024)) or size
        case "avi":
            end = _avi_end(file) or size
        case "asf":
            end = _asf_end(file) or size
    # An interrupted copy may have reserved the whole size first.
    blank = min(_BLANK_END, end // 4)
    return end > size or not any(_read(file, end - blank, blank))


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _mp4_end(file: BinaryIO) -> int:
    """Where the last box of media or index ends."""
    position = end = 0
    while len(head := _read(file, position, 16)) == 16:
        size, kind, large = struct.unpack(">I4sQ", head)
        size = large if size == 1 else size
        if size < 8 or size >= 2**48:  # Size 0 runs to the end of the file.
            break
        position += size
        if kind in (b"mdat", b"moov", b"moof"):
            end = position
    return end


def _avi_end(file: BinaryIO) -> int:
    """A large AVI is a row of RIFF chunks. One written to a pipe has no sizes."""
    end = 0
    while (head := _read(file, end + end % 2, 8)).startswith(b"RIFF"):
        size = int.from_bytes(head[4:], "little")
        if size in (0, 0xFFFFFFFF):
            return 0
        end += end % 2 + 8 + size
    return end


def _matroska_end(head: bytes) -> int:
    """The segment's size is an integer of 1 to 8 bytes, all ones when it was left open."""
    before, found, after = head.partition(_MATROSKA_SEGMENT)
    if not after:
        return 0
    length = 9 - after[0].bit_length()
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(after[:length]) & unknown
    return 0 if size == unknown else len(before + found) + length + size


def _asf_end(file: BinaryIO) -> int:
    """The file properties hold the file's size, which is void if flagged as a broadcast."""
    header_size = int.from_bytes(_read(file, 16, 8), "little")
    properties = _read(file, 0, min(header_size, 2**24)).partition(_ASF_FILE_PROPERTIES)[2]
    if len(properties) < 76 or properties[72] & 1:
        return 0
    return int.from_bytes(properties[24:32], "little")


def _ends_on_a_packet(tail: bytes) -> bool:
    """Transport packets start with 0x47. Some have 4 bytes before them, or 16 after."""
    return any(
        tail[-last:][:1] == tail[-last - size :][:1] == b"\x47"
        for size, last in ((188, 188), (192, 188), (204, 204))
    )


class Ending:
    """The last two groups of pictures, to be decoded once more on a single thread.

    Several threads report a fault some frames late, and now and then not at all.
    """

    def __init__(self) -> None:
        self._packets: list[Packet] = []

    def watch(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        keyframe = size = 0
        for packet in packets:
            if packet.is_keyframe:
                del self._packets[:keyframe]
                keyframe, size = len(self._packets), 0
            if (size := size + packet.size) > _MAX_BYTES:
                self._packets, keyframe = [], 0
            else:
                self._packets.append(packet)
            yield packet

    def is_cut(self, unused: VideoStream) -> bool:
        """`unused`: the same stream, opened afresh."""
        codec, decodes, faulty = unused.codec_context, False, False
        codec.thread_count = 1
        last = self._packets[-1] if self._packets else None
        for packet in [*self._packets, None]:
            if packet is not None:
                faulty = packet.is_corrupt
                codec.skip_frame = "DEFAULT" if packet is last else "NONREF"
            try:
                frames = codec.decode(packet)
            except INPUT_ERRORS:
                frames, faulty = [], True
            faulty |= any(frame.is_corrupt for frame in frames)
            decodes |= bool(frames)
        return faulty and decodes  # If nothing decodes, these groups do not stand alone.
