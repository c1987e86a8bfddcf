"""Progress bars on standard error, and the log in which another process follows a run."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import length_hint

from rich.console import Console
from rich.markup import escape
from rich.progress import track

VARIABLE = "SURGPHASE_RUN_LOG"

_PROGRESS = re.compile(r"\[progress (\d+)%\] (.*)")


def append(text: str) -> None:
    """Add to the log. One that is gone or full does not stop the work."""
    if path := os.environ.get(VARIABLE):
        with suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as log:
            log.write(text.encode(errors="replace"))


def report_progress(percent: int, description: str) -> None:
    append(f"\n[progress {percent}%] {description}\n")


def parse_progress(line: str) -> tuple[int, str] | None:
    match = _PROGRESS.fullmatch(line)
    return (int(match[1]), match[2]) if match else None


def progress[T](items: Iterable[T], description: str, total: float | None = None) -> Iterator[T]:
    count, reported = total or length_hint(items), None
    bar = track(
        items, escape(description), total, console=Console(stderr=True), refresh_per_second=2
    )
    for done, item in enumerate(bar):
        percent = min(int(100 * done / count), 99) if count else 0
        if percent != reported:
            report_progress(reported := percent, description)
        yield item
    report_progress(100, description)
