"""One operation's footage, as it lies on disk."""

import errno
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from surgphase.errors import UserError

MAX_SIDE = 8192
MAX_HOURS = 48
MAX_NAME = 230  # Bytes between two slashes. File systems allow 255, and outputs add a suffix.

DICOM_SUFFIXES = {".dcm", ".dicom"}
SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".mxf"),
    *(".ts", ".mts", ".m2ts", ".m2t", ".mpg", ".mpeg", ".vob", ".m2v", ".h264", ".h265"),
    *DICOM_SUFFIXES,
}


# An OSError with no number is a library's own, and these say that the process has run out.
_NOT_THE_FILES = {None, errno.EMFILE, errno.ENFILE, errno.ENOMEM}
_FRAME = re.compile(r"(?!\.)(.*?)([0-9]+)([^0-9]*\.(?:jpe?g|png|bmp|tiff?|webp))", re.IGNORECASE)


class Mask(NamedTuple):
    """A box that is blacked out, in shares of the upright picture."""

    left: float
    top: float
    right: float
    bottom: float


def size_name(width: int, height: int) -> str:
    """The name of a tower that has no other."""
    return f"{width}x{height}"


class Masking(NamedTuple):
    """The masks of a source whose pictures have not been seen yet."""

    always: tuple[Mask, ...] = ()
    by_size: Mapping[str, tuple[Mask, ...]] = frozendict()

    def at(self, width: int, height: int) -> tuple[Mask, ...]:
        return self.always + self.by_size.get(size_name(width, height), ())


UNMASKED = Masking()


@dataclass(frozen=True)
class Recording:
    """Its parts play one after another on one timeline.

    A part is a video file, a DICOM file or a folder of numbered frames.
    """

    name: str
    parts: tuple[Path, ...]
    track: int | None = None  # Which video track of its files, from 1, if not the one players show
    masks: tuple[Mask, ...] = ()


@dataclass(frozen=True)
class VideoFacts:
    """Seconds, frames a second, and the first picture's size as a player shows it."""

    duration: float
    frame_rate: float
    width: int
    height: int
    reading: str = ""
    """What sets its pictures apart from a plain decoding. They are cached under it."""
    remark: str = ""

    def fitted(self, side: int) -> tuple[int, int]:
        """An even width and height of this shape, with neither over `side` or its own."""
        scale = min(1, side / max(self.width, self.height)) / 2
        return max(2, 2 * round(self.width * scale)), max(2, 2 * round(self.height * scale))


@dataclass(frozen=True)
class Numbering:
    """How a recording's frames are numbered, for annotations that count them."""

    first: int = 0  # In a folder, the number in the first picture's name
    step: int = 1  # And by how much those numbers go up
    drift: float = 0  # The most seconds by which a frame is off the time that a steady rate gives


class VideoError(UserError):
    """A part that cannot be used. The rest of the archive can go on without it.

    It is `passing` if the disk or the machine may be at fault, and not the video's content.
    """

    def __init__(self, path: Path, reason: str, passing: bool = False) -> None:
        super().__init__(path, reason, passing)
        self.passing = passing
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class Unusable(Exception):
    """The reason for a VideoError, from code that does not know which file it reads."""


@contextmanager
def blame(path: Path) -> Iterator[None]:
    """Raise VideoError for what is wrong with this part. Any other error passes through."""
    try:
        yield
    except Unusable as error:
        raise VideoError(path, str(error)) from None
    except OSError as error:
        # FFmpeg's errors are OSErrors too. Those that a file causes have become Unusable.
        if error.errno in _NOT_THE_FILES or type(error).__module__ != "builtins":
            raise
        raise VideoError(path, f"cannot be read: {error.strerror}.", passing=True) from None


@contextmanager
def parsing(reason: str, *malformed: type[Exception]) -> Iterator[None]:
    """Around a library's parser, which refuses a file with these, or an OSError of its own."""
    kinds: tuple[type[Exception], ...] = (OSError, *malformed)
    try:
        yield
    except kinds as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise Unusable(reason) from None


def check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise Unusable(
            f"has pictures of {width}x{height} pixels, over the limit of {MAX_SIDE} a side. "
            "Scale it down."
        )


def check_duration(seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise Unusable(
            f"runs past the limit of {MAX_HOURS} hours. Split it, or mend its timestamps or rate."
        )


def numbered_series(files: Iterable[Path]) -> list[list[tuple[int, Path]]]:
    """Sets of pictures whose names differ only in their last number, each sorted by it."""
    series = defaultdict(list)
    for path in files:
        if match := _FRAME.fullmatch(path.name):
            series[match[1].lower(), match[3].lower()].append((int(match[2]), path))
    return sorted(sorted(frames) for frames in series.values() if len(frames) > 1)
