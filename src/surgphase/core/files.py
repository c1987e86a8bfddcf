"""Writing files so that no reader ever sees half of one."""

import errno
import os
import socket
import time
import uuid
import zlib
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from surgphase.core.processes import is_alive

# Another machine's process cannot be looked up, so its files are given this long.
ABANDONED_AFTER_SECONDS = 24 * 3600
_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """Yield a hidden path in `folder` for a file that is removed at the end, or after a kill."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".{_HOST}-{os.getpid()}-{uuid.uuid4().hex}.partial"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which replaces `path` if the block ends without error."""
    try:
        with scratch(path.parent) as partial:
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"there is no room to write {path} ({os.strerror(error.errno)}). "
            "Free some space and run again. What was finished is kept."
        ) from None


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def first_free(
    path: Path, form: str, first: int = 1, taken: Callable[[Path], bool] = os.path.lexists
) -> Path:
    """Where a file can go without replacing anyone's work: `path`, or else a name beside it.

    `form` makes that name from `name`, `stem`, `suffix` and a number `n`, counted from `first`.
    """
    parts = {"name": path.name, "stem": path.stem, "suffix": path.suffix}
    spares = (path.with_name(form.format(n=n, **parts)) for n in count(first))
    return next(each for each in chain([path], spares) if not taken(each))


def remove_all_but(folder: Path, kept: Container[Path]) -> None:
    """Remove the other files below `folder`, and the folders that are left empty."""
    for path in sorted(folder.rglob("*"), reverse=True):
        if not path.is_dir():
            if path not in kept:
                path.unlink()
        elif not any(path.iterdir()):
            path.rmdir()


def remove_abandoned(folder: Path) -> None:
    """Remove the unfinished files that killed processes left anywhere below `folder`."""
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.startswith(".") and name.endswith(".partial"):
                with suppress(FileNotFoundError):  # Its writer has just finished.
                    if _is_abandoned(path := Path(parent, name)):
                        path.unlink()


def _is_abandoned(partial: Path) -> bool:
    match partial.name[1:].split("-"):
        case [host, pid, _] if host == _HOST and not is_alive(int(pid), partial.stat().st_ctime):
            return True
    return time.time() - partial.stat().st_mtime > ABANDONED_AFTER_SECONDS
