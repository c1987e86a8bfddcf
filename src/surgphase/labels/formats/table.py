"""Annotation tables: start and end, start only, a row for each frame, or one label a line."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import groupby, pairwise
from statistics import median_low
from typing import get_args
from unicodedata import normalize

from surgphase.core.tables import Row, Table, fold
from surgphase.core.timeline import Source
from surgphase.labels.draft import AnnotationError, Draft, Mark, Rival, Unit, in_frames
from surgphase.labels.formats.columns import PHASE_TITLES, VIDEO_TITLES, Columns, Times
from surgphase.labels.times import (
    PICTURE,
    TIMECODE,
    Written,
    columns_setting,
    maybe_thousands,
    parse_time,
    rivals,
)

_SOURCES: dict[str, Source] = {source: source for source in get_args(Source)}
NOTHING = re.compile(r"[-\u2010-\u2015\u2212/]*|#?n[./]?a\.?|nan|none|null", re.IGNORECASE)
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
    rows_of: dict[str, list[Row]] = defaultdict(list)
    spellings: dict[str, str] = {}
    faults = []
    for row in rows:
        try:
            if span := _span(row, columns, len(table.header.cells), thousands):
                origin = _SOURCES.get(fold(row.cell(source)), default_source)
                mark = Mark(*span, row.cell(columns.phase), f"line {row.line}", "", origin)
                video = row.cell(columns.video)
                video = spellings.setdefault(normalize("NFKC", video).lower(), video)
                videos[video].append(mark)
                rows_of[video].append(row)
        except AnnotationError as error:
            faults.append(f"line {row.line}: {error}")
    if faults:
        raise AnnotationError(*faults)
    if doubtful and not thousands:
        _check_decimals(list(videos.values()), doubtful, cells)

    _check_one_video(table, columns)

    unit = _unit(columns, cells)
    whole_numbers = columns.end is not None and all(map(str.isdecimal, cells))
    drafts = []
    for video, marks in videos.items():
        _check_rows(rows_of[video], columns, table.header)
        draft = _draft(list(marks), unit, columns, video)
        if not columns.end and not columns.duration:
            _check_starts(marks)
        maybe_frames = whole_numbers and not table.header.cells
        others = _rivals(rows_of[video], columns, table.header) if not draft.step else ()
        drafts.append(replace(draft, rivals=others, maybe_frames=maybe_frames))
    if columns.video is None:
        used = (*timed, columns.phase)
        rest = {c for row in rows for index, c in enumerate(row.cells) if index not in used}
        mentions = frozenset(cell for cell in rest if parse_time(cell, "") is None)
        drafts = [replace(draft, mentions=mentions) for draft in drafts]
    if any(mark.end is None for draft in drafts for mark in draft.marks):
        _check_for_ends(table.header, rows, columns)
    return drafts


def read_lines(rows: list[Row]) -> list[Draft] | None:
    """One label a line, for each frame of the video, as MS-TCN's ground truth has it."""
    rows = rows[fold("".join(rows[0].cells)) in map(fold, PHASE_TITLES) :]
    marks: list[Mark] = []
    for label, group in groupby(rows, lambda row: " ".join(row.cells).strip()):
        run, start = list(group), marks[-1].end or 0 if marks else 0
        marks.append(Mark(start, start + len(run), label, f"line {run[0].line}"))
    if not rows or 2 * len(marks) > len(rows):
        return None
    if uneven := [b for a, b in pairwise(rows) if b.line - a.line != rows[1].line - rows[0].line]:
        raise AnnotationError(
            f"line {uneven[0].line}: each line is a frame, and an empty line near this one may be "
            "one or not. Remove it, or give it a label."
        )
    return [Draft(marks, "frames", step=1, length=len(rows))]


def _rivals(rows: list[Row], columns: Columns, header: Row) -> tuple[Rival, ...]:
    timed = [times for times in (columns.start, columns.end) if times]
    written = [
        [
            Written(f"line {row.line}", row.cell(times.column), seconds)
            for times in timed
            if (seconds := parse_time(row.cell(times.column), times.unit)) is not None
        ]
        for row in rows
    ]
    titles = [header.cell(times.column) for times in timed if header.line]
    found = tuple(rivals(written, columns.start.unit, titles))
    if (
        columns.duration
        and not columns.duration.unit
        and any(":" in row[0].text for row in written)
    ):
        found += _durations_in_minutes(rows, written, columns.duration.column, header)
    return found


def _durations_in_minutes(
    rows: list[Row], written: list[list[Written]], column: int, header: Row
) -> tuple[Rival, ...]:
    """Beside clocks, a plain number may be minutes, unless the phases would then overlap."""
    if not all(re.fullmatch(r"[\d.,]+", row.cell(column)) for row in rows):
        return ()
    spans = sorted(
        (start.seconds, start.seconds + (parse_time(row.cell(column), "min") or 0) - 60)
        for row, (start, *_) in zip(rows, written, strict=True)
    )
    if any(end > start for (_, end), (start, _) in pairwise(spans)):
        return ()
    setting = columns_setting({header.cell(column): "duration (s)"})
    reason = (
        f"line {header.line}: the durations may be seconds or minutes. Set {setting}, or `(min)`."
    )
    return (Rival(spans[-1][1], reason),)


def _check_rows(rows: list[Row], columns: Columns, header: Row) -> None:
    """Of one video."""
    if columns.start.unit == "frames":
        cells = (
            row.cell(each.column) for row in rows for each in (columns.start, columns.end) if each
        )
        names = (PICTURE.fullmatch(cell.replace(" ", "")) for cell in cells)
        if len(series := sorted({name[1] for name in names if name})) > 1:
            raise AnnotationError(
                f"its frames belong to several series, such as '{series[0]}1' and '{series[1]}1'. "
                "Write numbers alone, or names of one video's pictures."
            )
    # CSV keeps a merged cell's text in its first row alone.
    steps = [fold(title) in map(fold, PHASE_TITLES) for title in header.cells]
    for above, row in pairwise(rows):
        if above.cell(columns.phase) and not row.cell(columns.phase):
            notes = (
                row.cell(index).lower()
                for index, step in enumerate(steps)
                if above.cell(index) not in ("", row.cell(index))
                and (step or row.cell(index)[:1].isalpha())
            )
            if set(notes) - {"", "end"}:
                raise AnnotationError(
                    f"line {row.line}: it has no phase, and may go on with the one above, as "
                    "under a merged cell. Repeat the phase, or leave only the times in this row."
                )


def _check_starts(marks: list[Mark]) -> None:
    """In the file's order. Where rows have no ends, no overlap can show that they are misread."""
    runs = [len(list(run)) for _, run in groupby(marks, lambda mark: mark.label)]
    gaps = [after.start - before.start for before, after in pairwise(marks)]
    if len(runs) > 1 and set(runs) == {2} and gaps[0] > 0 and max(gaps) > 1.1 * min(gaps):
        raise AnnotationError(
            f"{marks[1].place}: each phase has two rows, which may be its start and its stop. "
            "Give it one row, with a `start` and an `end`."
        )
    falls = [index for index, gap in enumerate(gaps, 1) if gap < 0]
    lists = [[mark[:3] for mark in marks[a:b]] for a, b in pairwise([0, *falls, len(marks)])]
    alike = all(each[0][2] == marks[0].label and each[1:] for each in lists)
    if alike and any(each != lists[0] for each in lists):
        raise AnnotationError(
            f"{marks[falls[0]].place}: the times and the phases start again, as for another video "
            "or annotator. Keep one list for each video, or add a `video` column."
        )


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
    if NOTHING.fullmatch(text):
        if not second and text.lower() in ("", "nan"):
            raise AnnotationError("it has no time. Write one, or `-` if the phase did not happen.")
        rest = row.cell(second.column) if second else ""
        if NOTHING.fullmatch(rest) or label.lower() in ("total", "sum"):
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
    step, origin = 0.0, 0
    if columns.instants and not columns.end and (step := _step(marks)):
        if unit in ("timecode", "drop-frame") and step < 1:
            raise AnnotationError("it has a timecode for each frame. Give the frames' numbers.")
        origin = int(unit == "frames" and marks[0].start == 1)
        marks = _runs(marks, step, origin)
    maybe_ends = columns.instants and not columns.end and not step and marks[0].start > 1
    if maybe_ends and written != sorted(written):
        raise AnnotationError(
            f"{marks[0].place}: the times are out of order and none is 0, so they may be "
            "durations. Give each phase's start, in a column titled `start`."
        )
    names = (video,) if video else ()
    draft = Draft(marks, unit, names, step=step, origin=origin, maybe_ends=maybe_ends)
    return in_frames(draft) if columns.end and unit == "frames" else draft


def _step(marks: list[Mark]) -> float:
    """The distance between rows if there is one for each frame, and 0 if one for each change."""
    steps = [after.start - before.start for before, after in pairwise(marks)]
    repeats = sum(before.label == after.label for before, after in pairwise(marks))
    step = median_low([step for step in steps if step] or [0.0])
    even = 2 * sum(each <= 1.5 * step for each in steps) > len(steps)
    return step if (even and 2 * repeats >= len(steps)) or step == 1 else 0


def _runs(marks: list[Mark], step: float, origin: int) -> list[Mark]:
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
        runs.append(first._replace(start=first.start - origin, end=end - origin))
        first = after or first
    return runs


def _unit(columns: Columns, cells: list[str]) -> Unit:
    if (stated := columns.start.unit) == "frames":
        return "frames"
    if codes := [cell for cell in cells if TIMECODE.fullmatch(cell)]:
        if columns.duration or any((parse_time(c, stated) or 0) % 1 for c in {*cells} - {*codes}):
            raise AnnotationError(
                f"it has timecodes, such as {codes[0]}, beside durations or fractions of a second. "
                "Write every start and end as a timecode."
            )
        return "drop-frame" if ";" in "".join(codes) else "timecode"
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
    """With ends under an unknown title, each phase would be stretched over the gap after it.

    With starts under one, and ends taken for starts, each would be one late.
    """
    if columns.end or columns.duration:
        return
    unit = columns.start.unit
    rows = [row for row in rows if row.cell(columns.phase)] or rows
    starts = [parse_time(row.cell(columns.start.column), unit) for row in rows]
    for index, title in enumerate(header.cells):
        if index in (columns.phase, columns.video, columns.start.column):
            continue
        name = f"the column {title!r}" if header.line else f"column {index + 1}"
        place = f"line {header.line or rows[0].line}"
        others = [parse_time(row.cell(index), unit) for row in rows]
        pairs = [(a, b) for a, b in zip(starts, others, strict=True) if a is not None]
        earlier = all((b or 0) < a for a, b in pairs)
        met = sum(b is not None and b > 0 and abs(b - a) <= 1 for (a, _), (_, b) in pairwise(pairs))
        if earlier and 2 * met >= len(pairs):
            raise AnnotationError(
                f"{place}: {name} seems to say when phases start, and the `start` when they end. "
                "Mend the titles, or labels.columns in params.yaml."
            )
        spans = [(a, b) for a, b in pairs if b]
        rising = all(a < b for a, b in spans) and len({b for _, b in spans}) > len(rows) / 2
        if rising and all(b <= c + 1 for (a, b), (c, _) in pairwise(spans) if a < c):
            raise AnnotationError(
                f"{place}: {name} seems to say when phases end. Title it `end` if it does, and "
                "otherwise put its title in `labels.ignore`."
            )
