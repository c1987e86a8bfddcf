"""Annotation tables: start and end, start only, or a row for each frame."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from statistics import median_low
from typing import get_args
from unicodedata import normalize

from surgphase.core.tables import Row, Table, fold
from surgphase.core.timeline import Source
from surgphase.labels.draft import AnnotationError, Draft, Mark, Unit
from surgphase.labels.formats.columns import VIDEO_TITLES, Columns, Times
from surgphase.labels.times import maybe_thousands, parse_time

_SOURCES: dict[str, Source] = {source: source for source in get_args(Source)}
_NOTHING = re.compile(r"[-\u2010-\u2015\u2212/]*|#?n[./]?a\.?|nan|none|null", re.IGNORECASE)
_UNSPLIT = re.compile(r"[\d:.]+\s*[,;|\t]|[\d:.]+ +[\d:.]+ ")


def read(table: Table, columns: Columns) -> list[Draft]:
    """A draft for each video in the table."""
    rows = [row for row in table.rows if row.cells != table.header.cells]
    if columns.end and not any(row.cell(columns.end.column) for row in rows):
        columns = replace(columns, end=None)
    if columns.video is not None and not any(row.cell(columns.video) for row in rows):
        columns = replace(columns, video=None)
    timed = [times.column for times in (columns.start, columns.end) if times]
    cells = [row.cell(index) for row in rows for index in timed]
    doubtful = maybe_thousands(cells)
    thousands = bool(doubtful) and columns.start.unit in ("frames", "ms")
    source, default_source = table.column("source"), _implied_source(table)

    videos: dict[str, list[Mark]] = defaultdict(list)
    spellings: dict[str, str] = {}
    faults = []
    for row in rows:
        try:
            if span := _span(row, columns, len(table.header.cells), thousands):
                origin = _SOURCES.get(fold(row.cell(source)), default_source)
                mark = Mark(*span, row.cell(columns.phase), f"line {row.line}", "", origin)
                video = row.cell(columns.video)
                videos[spellings.setdefault(normalize("NFKC", video).lower(), video)].append(mark)
        except AnnotationError as error:
            faults.append(f"line {row.line}: {error}")
    if faults:
        raise AnnotationError(*faults)
    if doubtful and not thousands:
        _check_decimals(list(videos.values()), doubtful, cells)

    _check_one_video(table, columns)

    unit = _unit(columns.start.unit, cells)
    drafts = [_draft(marks, unit, columns, video) for video, marks in videos.items()]
    if columns.video is None:
        used = (*timed, columns.phase)
        others = {c for row in rows for index, c in enumerate(row.cells) if index not in used}
        mentions = frozenset(cell for cell in others if parse_time(cell, "") is None)
        drafts = [replace(draft, mentions=mentions) for draft in drafts]
    if any(mark.end is None for draft in drafts for mark in draft.marks):
        _check_for_ends(table.header, rows, columns)
    return drafts


def _span(
    row: Row, columns: Columns, width: int, thousands: bool
) -> tuple[float, float | None] | None:
    """None for a row without times: a note, a total, or a phase that did not take place."""

    def time(times: Times) -> float:
        text = row.cell(times.column)
        value = parse_time(text, times.unit, thousands=thousands)
        if value is None:
            what = "a frame number" if times.unit == "frames" else "a time from the video's start"
            fix = "" if times.unit == "frames" else " Write seconds, mm:ss or hh:mm:ss."
            raise AnnotationError(f"{repr(text) if text else 'an empty cell'} is not {what}.{fix}")
        return value

    label, text = row.cell(columns.phase), row.cell(columns.start.column)
    second = columns.end or columns.duration
    if not any(row.cells[1:]) and not text.isdecimal() and _UNSPLIT.match(row.cells[0]):
        raise AnnotationError("this row has another separator than the header. Use one throughout.")
    # A row with no phase may end the one before it, so a slip in its time is no note.
    slip = not second and re.fullmatch(r"\d+(:\d*)+", text)
    if not label and not slip and parse_time(text, columns.start.unit) is None:
        return None
    if _NOTHING.fullmatch(text):
        if not second and text.lower() in ("", "nan"):
            raise AnnotationError("it has no time. Write one, or `-` if the phase did not happen.")
        rest = row.cell(second.column) if second else ""
        if _NOTHING.fullmatch(rest) or label.lower() in ("total", "sum"):
            return None
    spilt = (second or columns.start).column == width - 1 and row.cell(width).isdecimal()
    if width and any(row.cells[width:]) and (spilt or label[:1].isdecimal()):
        raise AnnotationError(
            "this row has more cells than the header. Write decimals with a point, not a comma, "
            "and title every column."
        )
    if columns.video is not None and not row.cell(columns.video):
        raise AnnotationError("it names no video. Fill in the video on every row.")
    start = time(columns.start)
    if second is None or row.cell(second.column).lower() == "end":
        return start, None
    if not label and not row.cell(second.column):
        return start, start
    if not row.cell(second.column):
        raise AnnotationError("it has no end. Write the time, or `end` for the end of the video.")
    return start, time(second) + (0 if columns.end else start)


def _draft(marks: list[Mark], unit: Unit, columns: Columns, video: str) -> Draft:
    written = [mark.start for mark in marks]
    marks.sort(key=lambda mark: mark.start)
    step = 0.0
    if columns.end and unit == "frames":
        marks = _half_open(marks)
    elif columns.instants and not columns.end and (step := _step(marks)):
        marks = _runs(marks, step, from_one=unit == "frames" and marks[0].start == 1)
    maybe_ends = columns.instants and not columns.end and not step and marks[0].start > 1
    if maybe_ends and written != sorted(written):
        raise AnnotationError(
            f"{marks[0].place}: the times are out of order and none is 0, so they may be "
            "durations. Give each phase's start, in a column titled `start`."
        )
    return Draft(marks, unit, (video,) if video else (), step=step, maybe_ends=maybe_ends)


def _half_open(marks: list[Mark]) -> list[Mark]:
    """A last frame belongs to its phase, unless phases start on each other's last frames."""
    gaps = [after.start - before.end for before, after in pairwise(marks) if before.end is not None]
    if gaps.count(0) > gaps.count(1):
        return marks
    return [mark._replace(end=mark.end + 1) if mark.end else mark for mark in marks]


def _step(marks: list[Mark]) -> float:
    """The distance between rows if there is one for each frame, and 0 if one for each change."""
    steps = [after.start - before.start for before, after in pairwise(marks)]
    repeats = sum(before.label == after.label for before, after in pairwise(marks))
    step = median_low([step for step in steps if step] or [0.0])
    even = 2 * sum(each <= 1.5 * step for each in steps) > len(steps)
    return step if (even and 2 * repeats >= len(steps)) or step == 1 else 0


def _runs(marks: list[Mark], step: float, *, from_one: bool) -> list[Mark]:
    """Join rows into marks. Where rows are missing, the time stays unlabelled."""
    runs = []
    first = marks[0]
    for mark, after in zip(marks, [*marks[1:], None], strict=True):
        end = mark.start + step
        if after and 0 < after.start - mark.start <= 1.5 * step:
            end = after.start
            if (after.label, after.source) == (mark.label, mark.source):
                continue
        if after and after.start == mark.start and after.label != mark.label:
            raise AnnotationError(
                f"{mark.place} and {after.place} give the same moment two phases. Keep one."
            )
        runs.append(first._replace(start=first.start - from_one, end=end - from_one))
        first = after or first
    return runs


def _unit(stated: str, cells: list[str]) -> Unit:
    if stated == "frames":
        return "frames"
    if any(":" in cell for cell in cells):
        return "clock"
    return "milliseconds" if stated == "ms" else "seconds" if stated else "number"


def _implied_source(table: Table) -> Source | None:
    """Of a row that states none. The pipeline's own files show by their confidences."""
    if [fold(title) for title in table.header.cells[:4]] != ["start", "end", "phase", "confidence"]:
        return None
    return "teacher" if any(re.match(r"0[.,]\d", row.cell(3)) for row in table.rows) else None


def _check_decimals(videos: list[list[Mark]], doubtful: list[str], cells: list[str]) -> None:
    """`1,470` after `887` has a thousands separator, or else is out of order."""
    sure = max((parse_time(cell, "") or 0 for cell in set(cells) - set(doubtful)), default=0)
    if not min(float(cell[:-4]) for cell in doubtful) < sure < 1000:
        return
    for marks in videos:
        for before, mark in pairwise([marks[0], *marks]):
            if mark.start < before.start or (mark.end is not None and mark.end < mark.start):
                raise AnnotationError(
                    f"{mark.place}: times go backwards, and the sign in {doubtful[0]!r} may mark "
                    "thousands or decimals. Remove thousands separators, or put the rows in order."
                )


def _check_one_video(table: Table, columns: Columns) -> None:
    """Rows may come in any order, so those of two videos would mingle unnoticed."""
    if columns.video is None:
        latest, ended = 0.0, None
        for row in table.rows:
            start = parse_time(row.cell(columns.start.column), columns.start.unit)
            if row.cells == table.header.cells:
                ended = latest
            elif start is not None and row.cell(columns.phase):
                if ended and start < ended:
                    raise AnnotationError(
                        f"line {row.line}: the times start again below a second header. "
                        "Save a file for each video, or add a `video` column."
                    )
                latest, ended = start, None
        return
    for column in {table.column(title) for title in VIDEO_TITLES} - {None, columns.video}:
        seen: dict[str, str] = {}
        for row in table.rows:
            video, other = row.cell(columns.video), row.cell(column)
            if video and other and fold(seen.setdefault(video, other)) != fold(other):
                raise AnnotationError(
                    f"line {row.line}: {video!r} goes with both {seen[video]!r} and {other!r}. "
                    "Keep one `video` column, with each video's folder and name."
                )


def _check_for_ends(header: Row, rows: list[Row], columns: Columns) -> None:
    """With ends under an unknown title, each phase would be stretched over the gap after it."""
    if columns.end or columns.duration:
        return
    unit = columns.start.unit
    rows = [row for row in rows if row.cell(columns.phase)]
    starts = [parse_time(row.cell(columns.start.column), unit) for row in rows]
    for index, title in enumerate(header.cells):
        if index in (columns.phase, columns.video, columns.start.column):
            continue
        ends = (parse_time(row.cell(index), unit) for row in rows)
        spans = [(a, b) for a, b in zip(starts, ends, strict=True) if a is not None and b]
        rising = all(a < b for a, b in spans) and len({b for _, b in spans}) > len(rows) / 2
        if rising and all(b <= c + 1 for (a, b), (c, _) in pairwise(spans) if a < c):
            raise AnnotationError(
                f"line {header.line}: the column {title!r} seems to say when phases end. "
                "Title it `end`, or remove it."
            )
