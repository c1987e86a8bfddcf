"""Which column of an annotation table holds what."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from surgphase.core.tables import TITLE_ROWS, Row, Table, fold, misread
from surgphase.labels.draft import AnnotationError
from surgphase.labels.times import columns_setting, parse_time, time_title

# Where a table has several of these, the earliest counts.
PHASE_TITLES = tuple(
    form.format(noun)
    for noun in (
        *("phase", "label", "step", "stage", "class", "annotation", "event"),
        *("gesture", "action", "activity", "task"),
    )
    for form in (
        *("{}", "{}s", "{} name", "{} label", "surgical {}"),
        *("{} id", "{} index", "{} number", "int {}", "{} gt"),
    )
)
VIDEO_TITLES = (
    *("video", "video name", "video id", "video file", "file", "file name", "recording"),
    *("operation", "case", "case id", "int video"),
)
_CATARACT_1K = {"caseid", "comment", "frame", "endframe"}  # Its phases are the comments.
_OURS = {"overrules", "confidence"}  # The files that this program writes need no other titles.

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


def retitled(rows: list[Row], titles: Mapping[str | int, str]) -> list[Row]:
    """With `labels.columns` in the header. Its numbers title an untitled table that wide."""
    named = {fold(old): new for old, new in titles.items() if isinstance(old, str)}
    if set(map(fold, rows[0].cells)) >= _CATARACT_1K:
        named.setdefault("comment", "phase")
    width = max((old for old in titles if isinstance(old, int)), default=0)
    first = _filled(rows[0])
    if width == len(first) and any(parse_time(cell, "") is not None for cell in first):
        return [Row(0, [titles.get(number, "") for number in range(1, width + 1)]), *rows]
    header = max(rows[:TITLE_ROWS], key=lambda row: len(named.keys() & map(fold, row.cells))).cells
    old = [fold(title) for title in header]
    if not named.keys() & old or _OURS.intersection(old):
        return rows
    taken = {_role(named[title]) for title in old if title in named}
    new = [named.get(fold(title), "" if _role(title) in taken else title) for title in header]
    return [Row(row.line, new) if row.cells == header else row for row in rows]


def _role(title: str) -> str:
    if fold(title) in map(fold, PHASE_TITLES):
        return "phase"
    return (time_title(title) or ["%" if "%" in title else fold(title)])[0].replace("time", "start")


def _filled(row: Row) -> list[str]:
    """Its cells, without the empty ones after the last."""
    return row.cells[: max(index for index, cell in enumerate(row.cells) if cell) + 1]


def why_no_columns(rows: list[Row]) -> str:
    """Which column is missing, and the setting that would name it."""

    def is_time(cell: str) -> bool:
        return parse_time(cell, "") is not None

    above = list(takewhile(lambda row: not any(map(is_time, row.cells)), rows[:TITLE_ROWS]))
    if not above:
        times = [parse_time(cell, "") for cell in _filled(rows[0])]
        start = next(time for time in times if time is not None)
        places = {
            "start": times.index(start),
            "end": next((n for n, time in enumerate(times) if (time or 0) > start), None),
            "phase": max(
                (n for n, time in enumerate(times) if time is None), default=len(times) - 1
            ),
        }
        roles = {place: role for role, place in places.items()}
        columns = {place + 1: roles.get(place, "other") for place in range(len(times))}
        return (
            f"line {rows[0].line}: the table has no header. Title its columns `start`, `end` and "
            f"`phase`, or say what each holds with a setting such as {columns_setting(columns)}."
        )
    header = max(above, key=lambda row: sum(map(bool, row.cells)))
    below = next((row for row in rows if row.line > header.line), header)
    missing = [role for role in ("phase", "start") if role not in map(_role, header.cells)]
    free = [
        (title, is_time(below.cell(index)))
        for index, title in enumerate(header.cells)
        if title and _role(title) not in ("phase", "start", "end", *map(fold, VIDEO_TITLES))
    ]
    guesses = {
        next((t for t, timed in free if timed == (role == "start")), f"the {role}'s title"): role
        for role in missing
    }
    listed = ", ".join(filter(None, header.cells))[:120]
    return (
        f"line {header.line}: none of its columns ({listed}) is known to hold the "
        f"{' or the '.join(f'`{role}`' for role in missing)}. Change the title, or name the column "
        f"with a setting such as {columns_setting(guesses)}.{misread(listed)}"
    )


def find_columns(rows: list[Row]) -> tuple[Table, Columns] | None:
    for index, row in enumerate(rows[:TITLE_ROWS]):
        if columns := _titled(table := _with_units(Table(row, rows[index + 1 :]))):
            return table, columns
    if rows and (columns := _untitled(rows)):
        return Table(Row(0, []), rows), columns
    return None


def _with_units(table: Table) -> Table:
    """Units may stand in a row below the titles, or in a column of their own."""
    header, rows = table.header, table.rows
    bare = [i for i, title in enumerate(header.cells) if (time_title(title) or "-")[-1] == ""]
    if not bare or not rows or table.column(*PHASE_TITLES) is None:
        return table
    units = {i: rows[0].cell(i) for i in bare if _is_unit(rows[0].cell(i))}
    if units:
        rows = rows[1:]
    elif (column := table.column("unit", "units", "time unit")) is not None:
        stated = {time_title(text): text for row in rows if _is_unit(text := row.cell(column))}
        if len(stated) > 1:
            raise AnnotationError(f"line {header.line}: its rows state several units. Use one.")
        units = {i: text for i in bare for text in stated.values()}
    titles = [
        f"{t} ({units[i].strip('()[]')})" if i in units else t for i, t in enumerate(header.cells)
    ]
    return Table(Row(header.line, titles), rows)


def _is_unit(text: str) -> bool:
    role, unit = time_title(text) or ("", "")
    return role == "time" and bool(unit)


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
    cells = _filled(rows[0])
    is_time = [parse_time(cell, "") is not None for cell in cells]
    spans = ((parse_time(row.cell(0), ""), parse_time(row.cell(1), "")) for row in rows)
    numbered = is_time == [True] * 3 and all((start or 0) < (end or 0) for start, end in spans)
    if is_time == [True, True, False] or numbered:
        return Columns(2, Times(0, ""), Times(1, ""))
    if is_time[0] and len(rows[0].cells) > 1 and not cells[2:]:
        first = rows[:TITLE_ROWS]
        repeats = len({row.cell(1) for row in first}) < len(first) / 2
        counted = repeats and all(row.cell(0).isdecimal() for row in first)
        return Columns(1, Times(0, "frames" if counted else ""), instants=True)
    return None
