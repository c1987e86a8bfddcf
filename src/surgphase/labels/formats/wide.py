"""A row for each operation, with a start, or a start and an end, for each phase."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from surgphase.core.tables import TITLE_ROWS, Row, Table, fold
from surgphase.labels.draft import AnnotationError, Draft
from surgphase.labels.formats import table as long
from surgphase.labels.formats.columns import VIDEO_TITLES, Columns, Times
from surgphase.labels.times import parse_time, time_title
from surgphase.labels.vocabulary import key

_BETWEEN_WORDS = re.compile(r"[\s_:.,(\[-]+|(?<=[a-z])(?=[A-Z])")
_LETTERS = {"s": "start", "e": "end"}
_SUMS = re.compile(r"total(|time|duration|length)|sum|mean|average|median")


@dataclass
class _Phase:
    label: str
    start: Times | None = None
    end: Times | None = None
    called_start: bool = False


def read(rows: list[Row], labels: Collection[str], ignored: Collection[str]) -> list[Draft] | None:
    """`labels` are the keys of the known ones. They tell a phase's column from one such as age."""
    for table in _tables(rows):
        phases = _phases(table, labels)
        phases = [each for each in phases if not _is_spare(each, phases, table, labels, ignored)]
        if len(phases) > 1:
            return _drafts(table, phases, labels)
    return None


def _tables(rows: list[Row]) -> Iterator[Table]:
    for index, header in enumerate(rows[:TITLE_ROWS]):
        below = rows[index + 1 :]
        if not below or any(parse_time(cell, "") is not None for cell in header.cells):
            continue
        roles = [time_title(cell) for cell in below[0].cells]
        if sum(map(bool, roles)) < 2:
            yield Table(header, below)
            continue
        # Each phase's name stands over its own `start` and `end`.
        titles, above = [], ""
        for column, (role, cell) in enumerate(zip(roles, below[0].cells, strict=True)):
            above = header.cell(column) or above
            titles.append(f"{above} {cell}" if role else cell or header.cell(column))
        yield Table(Row(header.line, titles), below[1:])


def _phases(table: Table, labels: Collection[str]) -> list[_Phase]:
    timed = {}
    for column, title in enumerate(table.header.cells):
        cells = [row.cell(column) for row in table.rows]
        label, role, unit = (title, "", "") if key(title) in labels else _split(title)
        known = _is_known(label, labels)
        if role == "start" and not label:  # A table with a row for each phase.
            return []
        if role == "duration" or _SUMS.fullmatch(fold(label)) or not title:
            continue
        if (known and (role or any(cells))) or any(
            parse_time(cell, "") is not None for cell in cells
        ):
            clocks = any(":" in cell for cell in cells)
            timed[column] = label, role, unit, known or bool(role), clocks
    # To pass over a column that is only misspelt would give its time to the phase before.
    sure = [column for column, (*_, known, _) in timed.items() if known]
    phases: list[_Phase] = []
    for column in sorted(timed, key=lambda column: timed[column][1] == "end"):
        label, role, unit, _, clocks = timed[column]
        if not sure or not (clocks or sure[0] <= column <= sure[-1]):
            continue
        times = Times(column, unit)
        if role != "end" or not label:  # A plain `end` closes the last phase.
            phases.append(_Phase(label, times, called_start=role == "start"))
        elif begun := [p for p in phases if key(p.label) == key(label) and not p.end]:
            begun[0].end = times
        else:
            phases.append(_Phase(label, end=times))
    return phases if any(key(phase.label) for phase in phases[1:]) else []


def _is_spare(
    column: _Phase,
    phases: list[_Phase],
    table: Table,
    labels: Collection[str],
    ignored: Collection[str],
) -> bool:
    """Whether a column called neither start nor end is some other time, and no phase's start."""
    if column.called_start or column.end or not column.start:
        return False
    name, index = key(column.label), column.start.column
    title = key(table.header.cell(index))
    called = {key(each.label): each for each in phases if each.called_start and each.label}
    belongs = title not in called and any(label in name for label in called)  # As `Clipping-T`
    closed = bool(called) and all(each.end for each in called.values())  # It could shift none.
    if name in ignored or title in ignored:
        # An ignored label begins time with no operation, if it keeps its place among the starts.
        starts = [each.start.column for each in phases if each.start]
        return closed or belongs or not all(_in_place(row, index, starts) for row in table.rows)
    if name in labels:
        return belongs and name in called
    return closed and (belongs or not _is_known(name, labels))


def _in_place(row: Row, column: int, starts: list[int]) -> bool:
    if (own := parse_time(row.cell(column), "")) is None:
        return bool(long.NOTHING.fullmatch(row.cell(column)))
    times = ((place, parse_time(row.cell(place), "")) for place in starts)
    return all(time is None or (time - own) * (place - column) >= 0 for place, time in times)


def _is_known(label: str, labels: Collection[str]) -> bool:
    """Misspelt or shortened, too."""
    close = bool(label and get_close_matches(key(label), labels, 1, 0.8))
    return close or (len(label) > 3 and any(key(label) in each for each in labels))


def _split(title: str) -> tuple[str, str, str]:
    """The label, the role and the unit in `Clipping-S`, `clipping end (ms)` or `Start of Calot`."""
    if (whole := time_title(title)) and whole[0] != "time":
        return "", *whole
    cuts = [(title[: gap.start()], title[gap.end() :]) for gap in _BETWEEN_WORDS.finditer(title)]
    for label, rest in (*cuts, *(cut[::-1] for cut in reversed(cuts))):
        if label and (meaning := time_title(_LETTERS.get(rest.lower(), rest))):
            return label, meaning[0].replace("time", ""), meaning[1]
    return title, "", ""


def _drafts(table: Table, phases: list[_Phase], labels: Collection[str]) -> list[Draft]:
    """As a table with a row for each phase, so that every check of those applies."""
    line = table.header.line
    if lacking := [phase.label for phase in phases if not phase.start]:
        raise AnnotationError(
            f"line {line}: {lacking[0]!r} has an end, but no start. "
            f"Add a column `{lacking[0]} start` with the times at which it begins."
        )
    used = [times for phase in phases for times in (phase.start, phase.end) if times]
    unit, *others = {times.unit for times in used} - {""} or {""}
    if others:
        raise AnnotationError(f"line {line}: the phases' titles state several units. Use one.")
    if not any(phase.called_start or phase.end for phase in phases):
        _check_starts(table, [each for each in phases if _is_known(each.label, labels)] or phases)
    video = table.column(*VIDEO_TITLES, "id")
    if video is None:  # The first column of names, or else the first of all.
        free = sorted(set(range(len(table.header.cells))) - {times.column for times in used})
        named = (column for column in free if re.search(r"[^\W\d]", table.rows[0].cell(column)))
        video = next(named, 0 if 0 in free else None)
    rows = []
    for row in table.rows:
        if row.cells == table.header.cells or _SUMS.fullmatch(fold(row.cell(video))):
            continue
        for phase in phases:
            start, end = (row.cell(times and times.column) for times in (phase.start, phase.end))
            if start or end:
                _check_cells(row, phase, table.header, unit, _is_known(phase.label, labels))
                end = end if phase.end else "end" if parse_time(start, unit) is not None else "-"
                rows.append(Row(row.line, [row.cell(video), phase.label, start, end]))
    header = Row(0, ["video", "phase", "start", "end"])
    return long.read(Table(header, rows), Columns(1, Times(2, unit), Times(3, unit), video=0))


def _check_cells(row: Row, phase: _Phase, header: Row, unit: str, known: bool) -> None:
    for column in (times.column for times in (phase.start, phase.end) if times):
        text = row.cell(column)
        if parse_time(text, unit) is None and not (
            long.NOTHING.fullmatch(text) or fold(text) == "end"
        ):
            spare = " If that column is not needed, put its title in `labels.ignore`."
            raise AnnotationError(
                f"line {row.line}: under {header.cell(column)!r}, {text!r} is not a time from the "
                f"video's start. Write seconds, mm:ss or hh:mm:ss.{spare * (not known)}"
            )


def _check_starts(table: Table, phases: list[_Phase]) -> None:
    """Under a phase's name alone, only a 0 at the head of rising times shows a start."""
    first, used = phases[0].label, [each.start.column for each in phases if each.start]
    cells = ([parse_time(row.cell(column), "") for column in used] for row in table.rows)
    rows = [[time for time in row if time is not None] for row in cells]
    rising = sum(row == sorted(row) for row in rows) > len(rows) / 2
    if not rising or not any(row[1:] and row[0] == 0 for row in rows):
        raise AnnotationError(
            f"line {table.header.line}: the times under the phases may be starts, ends or "
            f"durations. Say which in each title: `{first} start`, `{first} end` or "
            f"`{first} duration`. Each phase needs its start."
        )
