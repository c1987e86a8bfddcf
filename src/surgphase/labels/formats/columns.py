"""Which column of an annotation table holds what."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise, permutations, takewhile
from typing import NamedTuple

from surgphase.core.tables import TITLE_ROWS, Row, Table, fold, misread
from surgphase.labels.draft import AnnotationError
from surgphase.labels.times import columns_setting, parse_time, time_title
from surgphase.labels.vocabulary import key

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
_ROLES = {"phase", "start", "end", "duration", *map(fold, VIDEO_TITLES)}
_ROWS_JUDGED, _COLUMNS_JUDGED = 1000, 32
_NO_ENDS_ALONE = "Each phase needs its start: ends or durations alone are not read."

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
    widths = [len(_filled(row)) for row in rows] if width else [-1]
    if width in (widths[0], max(widths)) and any(map(_is_time, rows[0].cells)):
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


def why_no_columns(rows: list[Row], labels: Collection[str]) -> str:
    """Which column is missing. It spells out a setting only if the cells bear that reading out."""
    above = list(takewhile(lambda row: not any(map(_is_time, row.cells)), rows[:TITLE_ROWS]))
    header = max(above, key=lambda row: sum(map(bool, row.cells)), default=Row(0, []))
    below = [row for row in rows if row.line > header.line and row.cells != header.cells]
    width = min(max(len(_filled(row)) for row in below or rows), _COLUMNS_JUDGED)
    cells = [[row.cell(column) for row in below[:_ROWS_JUDGED]] for column in range(width)]
    found = _evident_roles(cells, labels)
    if not above:
        roles = {column: role for role, column in found.items()}
        setting = columns_setting({n + 1: roles.get(n, "other") for n in range(width)})
        offer = f", or say what each holds with {setting}" * (found.keys() >= {"phase", "start"})
        return (
            f"line {rows[0].line}: the table has no header. Title its columns `start`, `end` and "
            f"`phase`{offer}. {_NO_ENDS_ALONE * ('start' not in found)}"
        ).rstrip()

    stated = [_role(title) for title in header.cells]
    missing = [role for role in ("phase", "start") if role not in stated]
    closed = "start" in stated or {"end", "duration"}.intersection(stated)
    guesses = {}
    for role in [*missing, *["end"] * (not closed)]:
        title = header.cell(found.get(role))
        if title and _role(title) not in _ROLES and header.cells.count(title) == 1:
            units = [unit for unit in re.findall(r"[(\[](.*?)[)\]]", title) if _is_unit(unit)]
            guesses[title] = f"{role} ({units[0]})" if units and role != "phase" else role
    offered = set(missing) <= set(map(_role, guesses.values()))
    listed = ", ".join(filter(None, header.cells))[:120]
    return (
        f"line {header.line}: none of its columns ({listed}) is known to hold the "
        f"{' or the '.join(f'`{role}`' for role in missing)}. Change the title, or name the column "
        f"{f'with {columns_setting(guesses)}' if offered else 'in labels.columns in params.yaml'}."
        f"{f' {_NO_ENDS_ALONE}' * ('start' in missing and not offered)}{misread(listed)}"
    )


def _is_time(cell: str) -> bool:
    return parse_time(cell, "") is not None


def _evident_roles(cells: list[list[str]], labels: Collection[str]) -> dict[str, int]:
    """The column of each role that these columns of cells leave no doubt about."""
    times, texts = {}, {}
    for column, each in enumerate(cells):
        if 2 * sum(map(_is_time, each)) > sum(map(bool, each)):
            times[column] = [parse_time(cell, "") for cell in each]
        elif any(each):
            texts[column] = sum(key(cell) in labels for cell in each), len(set(each))
    found = {"phase": max(texts, key=texts.__getitem__)} if texts else {}
    covered = {pair: _covered(*map(times.__getitem__, pair)) for pair in permutations(times, 2)}
    if any(covered.values()) and (len(times) == 2 or len(cells[0]) > 2):
        found["start"], found["end"] = max(covered, key=covered.__getitem__)
        return found
    starts, phases = [], texts[found["phase"]][1] if texts else 0
    for column, values in times.items():
        known = [value for value in values if value is not None]
        # Numbers that count the rows are times only where a phase takes several rows.
        counts = known == list(range(len(known))) and len(known) < 2 * phases
        if known[0] == 0 and known == sorted(set(known)) and not counts:
            starts.append(column)
    return found | {"start": starts[0]} if len(starts) == 1 else found


def _covered(starts: list[float | None], ends: list[float | None]) -> float:
    """The time within these spans, or 0 unless they are spans that follow one another."""
    spans = sorted((a, b) for a, b in zip(starts, ends, strict=True) if a is not None and b)
    apart = all(b <= c + 1 for (_, b), (c, _) in pairwise(spans))
    durations = spans[2:] and all(abs(a + b - c) <= 1 for (a, b), (c, _) in pairwise(spans))
    sound = all(a < b for a, b in spans) and 2 * len(spans) > len(starts)
    return sum(b - a for a, b in spans) if sound and apart and not durations else 0


def find_columns(rows: list[Row], ignored: Collection[str] = ()) -> tuple[Table, Columns] | None:
    """A column that has no role is emptied if its title's key is `ignored`."""
    for index, row in enumerate(rows[:TITLE_ROWS]):
        if columns := _titled(table := _with_units(Table(row, rows[index + 1 :]))):
            if not row.line and columns.end:
                filled = _with_both_ends(table.rows, columns.start.column, columns.end.column)
                table = Table(row, filled)
            times = (each.column for each in (columns.start, columns.end, columns.duration) if each)
            unused = {i for i, title in enumerate(row.cells) if key(title) in ignored}
            return _emptied(table, unused - {columns.phase, columns.video, *times}), columns
    if rows and (columns := _untitled(rows := _with_both_ends(rows, 0, 1))):
        return Table(Row(0, []), rows), columns
    return None


def _emptied(table: Table, columns: Collection[int]) -> Table:
    if not columns:
        return table
    header, *rows = (
        Row(row.line, ["" if i in columns else cell for i, cell in enumerate(row.cells)])
        for row in (table.header, *table.rows)
    )
    return Table(header, rows)


def _with_both_ends(rows: list[Row], start: int, end: int) -> list[Row]:
    """Cutting tools write no header, and leave the video's own start and end empty."""
    rows = list(rows)
    for place, beside, empty, other, text in ((0, 1, start, end, "0"), (-1, -2, end, start, "end")):
        line, cells = row = rows[place]
        lacks = cells[empty : empty + 1] == [""] and sum(map(bool, cells)) > 1 and rows[1:]
        if lacks and _is_time(row.cell(other)) and _is_time(rows[beside].cell(empty)):
            rows[place] = Row(line, [*cells[:empty], text, *cells[empty + 1 :]])
    return rows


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
    is_time = list(map(_is_time, cells))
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
