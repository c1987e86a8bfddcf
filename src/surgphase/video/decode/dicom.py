"""Finding the video stream inside a DICOM file, and reading it in place."""

import io
import struct
import warnings
import zlib
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

lazy import pydicom
lazy from pydicom.errors import BytesLengthException, InvalidDicomError

from surgphase.video.decode.truncation import CUT_SHORT
from surgphase.video.recording import Unusable, parsing

# DICOM part 5, annex A.4: the pixel data is a list of items. The first is an offset table, and
# the others, joined, are the stream.
_PIXEL_DATA = b"\xe0\x7f\x10\x00"
_ITEM = b"\xfe\xff\x00\xe0"
_LIST_END = b"\xfe\xff\xdd\xe0"
# pydicom has no one type for a malformed file.
_MALFORMED = (EOFError, KeyError, NotImplementedError, ValueError, struct.error, zlib.error)


class Extent(NamedTuple):
    path: Path
    offset: int
    size: int


class ExtentReader(io.RawIOBase):
    def __init__(self, extents: Sequence[Extent]) -> None:
        self._files: dict[Path, io.FileIO] = {}
        self._extents = extents
        self._starts = [0, *accumulate(extent.size for extent in extents)]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._starts[-1])[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._starts[-1]:
            return 0
        index = bisect_right(self._starts, self._position) - 1
        path, offset, size = self._extents[index]
        within = self._position - self._starts[index]
        if path not in self._files:
            self._files[path] = io.FileIO(path)
        self._files[path].seek(offset + within)
        count = self._files[path].readinto(memoryview(buffer)[: size - within]) or 0
        self._position += count
        return count

    def close(self) -> None:
        for file in self._files.values():
            file.close()
        super().close()


class _Header(NamedTuple):
    mpeg: bool
    syntax: str
    frames: float
    frame_rate: float | None


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def is_still(path: Path) -> bool:
    """Whether this is a sound DICOM file with no moving picture: a snapshot, report or index."""
    try:
        with path.open("rb") as file:
            header = _header(file)
    except Unusable, OSError:
        return False
    return not header.mpeg and header.frames <= 1


def video_stream(path: Path) -> tuple[list[Extent], float | None]:
    """Where the stream lies, and the frame rate that the header states."""
    with path.open("rb") as file:
        header = _header(file)
        if not header.mpeg:
            raise Unusable(
                f"is DICOM in the encoding {header.syntax}. Export it as MPEG-2, H.264 or HEVC."
            )
        if file.read(12)[:4] != _PIXEL_DATA:
            raise Unusable(CUT_SHORT)
        items = []
        while (item := file.read(8))[:4] != _LIST_END:
            if len(item) < 8 or item[:4] != _ITEM:
                raise Unusable(CUT_SHORT)
            items.append(Extent(path, file.tell(), *struct.unpack("<I", item[4:])))
            file.seek(items[-1].size, io.SEEK_CUR)
    return items[1:], header.frame_rate


def _header(file: BinaryIO) -> _Header:
    """Leaves the file at its pixel data."""
    reason = "has no readable DICOM header. Export it again."
    with (
        parsing(reason, InvalidDicomError, BytesLengthException, *_MALFORMED),
        warnings.catch_warnings(action="ignore"),  # They quote values, which may name the patient.
    ):
        data = pydicom.dcmread(file, stop_before_pixels=True)
        syntax = pydicom.uid.UID(str(data.file_meta["TransferSyntaxUID"].value))
        milliseconds, cine_rate, frames = (
            float(str(data.get(name) or 0)) for name in ("FrameTime", "CineRate", "NumberOfFrames")
        )
    rate = 1000 / milliseconds if milliseconds > 0 else cine_rate
    return _Header(syntax in pydicom.uid.MPEGTransferSyntaxes, syntax.name, frames, rate or None)
