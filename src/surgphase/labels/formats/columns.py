"""Which column of an annotation table holds what."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from surgphase.core.tables import TITLE_ROWS, Row, Table, fold
from surgphase.labels.draft import AnnotationError
from surgphase.labels.times import parse_time, time_title

# Where a table has several of these, the earliest counts.
PHASE_TITLES = (
    *("phase", "phases", "phase name", "phase label", "surgical phase", "phase id", "phase index"),
    *("phase number", "label", "label name", "step", "stage", "class", "annotation", "event"),
)
VIDEO_TITLES = (
    *("video", "video name", "video id", "video file", "file", "file name", "recording"),
    *("operation", "case", "case id"),
)


_DOTTED_CLOCK = re.compile(r"\b(h+[.,](m+|min)|(m+|min)[.,](s+|sec))\b", re.IGNORECASE)


class Times(NamedTuple):
    column: int
    unit: str


@dataclass(frozen=True)
class Columns:
    phase: int
    start: Times
    end: Times | None = None
    duration: Times | None = None
    video: int | None = None
    instants: bool = False
    """Whether the first time is not called a start, so that there may be a row for each frame."""


def find_columns(rows: list[Row]) -> tuple[Table, Columns] | None:
    for index, row in enumerate(rows[:TITLE_ROWS]):
        if columns := _titled(table := Table(row, rows[index + 1 :])):
            return table, columns
    if rows and (columns := _untitled(rows)):
        return Table(Row(0, []), rows), columns
    return None


def _titled(table: Table) -> Columns | None:
    header = table.header
    phase = table.column(*PHASE_TITLES)
    if phase is None:
        return None
    found: dict[str, list[Times]] = {"start": [], "end": [], "duration": [], "time": []}
    for index, title in enumerate(header.cells):
        if meaning := time_title(title):
            found[meaning[0]].append(Times(index, meaning[1]))
    starts = found["start"] or found["time"]
    if not starts:
        return None
    # Seconds need no frame rate, a stated unit is surer than none, and minutes may be rounded.
    start = min(starts, key=lambda t: (t.unit == "frames", not t.unit, t.unit not in ("s", "ms")))
    _check_one_cell(table, start, starts)
    end, duration = (_alike(found[role], start) for role in ("end", "duration"))
    if end and not start.unit:
        start = start._replace(unit=end.unit)
    if end and (end.unit == "frames") != (start.unit == "frames"):
        raise AnnotationError(
            f"line {header.line}: only one of start and end counts frames. Give both one unit."
        )
    video = table.column(*VIDEO_TITLES)
    folded = [fold(title) for title in header.cells]
    for used in (phase, start.column, end and end.column, video):
        if used is not None and folded.count(folded[used]) > 1:
            raise AnnotationError(
                f"line {header.line}: several columns are titled {header.cells[used]!r}. Keep one."
            )
    if end or not found["start"] or (duration and duration.unit == "frames" != start.unit):
        duration = None
    return Columns(phase, start, end, duration, video, instants=not found["start"])


def _check_one_cell(table: Table, start: Times, starts: list[Times]) -> None:
    """5:30 may be written as 5.30, or as 5 and 30 in two columns."""
    line, title = table.header.line, table.header.cell(start.column)
    if _DOTTED_CLOCK.search(title):
        raise AnnotationError(
            f"line {line}: under {title!r}, 5.3 could be 5:30, 5:03 or a decimal. "
            "Write the times with a colon, and title them `start` and `end`."
        )
    if start.unit == "s" and any(times.unit == "min" for times in starts):
        seconds = (parse_time(row.cell(start.column), "s") or 0 for row in table.rows)
        if max(seconds, default=0) < 60:
            raise AnnotationError(
                f"line {line}: minutes and seconds are in two columns. Write mm:ss in one."
            )


def _alike(candidates: list[Times], start: Times) -> Times | None:
    best = min(candidates, key=lambda times: (times.unit != start.unit, times.unit), default=None)
    return best and best._replace(unit=best.unit or start.unit)


def _untitled(rows: list[Row]) -> Columns | None:
    """Research code writes `frame, phase` with no header, and people `start, end, phase`."""
    cells = rows[0].cells
    is_time = [parse_time(cell, "") is not None for cell in cells]
    if is_time == [True, True, False] and cells[2]:
        return Columns(2, Times(0, ""), Times(1, ""))
    if is_time[0] and len(cells) > 1 and not any(cells[2:]):
        first = rows[:TITLE_ROWS]
        repeats = len({row.cell(1) for row in first}) < len(first) / 2
        counted = repeats and all(row.cell(0).isdecimal() for row in first)
        return Columns(1, Times(0, "frames" if counted else ""), instants=True)
    return None
