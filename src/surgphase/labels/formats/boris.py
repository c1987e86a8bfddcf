"""BORIS's export of aggregated events."""

from collections import defaultdict

from surgphase.core.tables import Row, Table, find_header
from surgphase.labels.draft import AnnotationError, Draft, Mark
from surgphase.labels.times import parse_time


def read(rows: list[Row]) -> list[Draft] | None:
    """A draft for each observation."""
    table = find_header(rows, "Observation id", "Behavior", "Start (s)", "Stop (s)")
    if table is None:
        if find_header(rows, "Behavior", "Time") or find_header(rows, "Observation id"):
            raise AnnotationError(
                "it lacks the columns `Behavior`, `Start (s)` and `Stop (s)`. "
                "In BORIS, use `Export aggregated events`."
            )
        return None
    observations = defaultdict(list)
    name, behaviour = table.column("Observation id"), table.column("Behavior")
    for row in table.rows:
        if row.cell(behaviour) and row.cells != table.header.cells:
            observations[row.cell(name)].append(row)
    return [_observation(name, Table(table.header, rows)) for name, rows in observations.items()]


def _observation(name: str, table: Table) -> Draft:
    start, stop, behaviour, kind = map(
        table.column, ("Start (s)", "Stop (s)", "Behavior", "Behavior type")
    )
    rows = sorted(table.rows, key=lambda row: _seconds(row, start))
    marks = [
        Mark(_seconds(row, start), None, row.cell(behaviour), f"line {row.line}", "point events")
        if row.cell(kind).upper() == "POINT"
        else Mark(
            _seconds(row, start),
            _seconds(row, stop),
            row.cell(behaviour),
            f"line {row.line}",
            "state events",
        )
        for row in rows
    ]
    first = rows[0]
    offset = first.cell(table.column("Time offset (s)"))
    if parse_time(offset.lstrip("-"), ""):
        raise AnnotationError(
            f"line {first.line}: the observation has a time offset of {offset} s, so its times may "
            "not be the video's. Shift its events to the video's time and set the offset to 0."
        )

    # The files of the first player follow each other, and the times run on across them.
    playlist = first.cell(table.column("Source")).partition("|")[0]
    if playlist.startswith("player #1:"):
        media = playlist.removeprefix("player #1:").split(";")
    else:
        column = table.column("Media file name", "Media file")
        media = list(dict.fromkeys(filter(None, (row.cell(column) for row in rows))))
    stated = first.cell(table.column("Media duration (s)", "Total length")).partition("|")[0]
    length = sum(parse_time(part, "") or 0 for part in stated.split(";")) or None
    if len(media) > 1:
        return Draft(marks, names=(name,), parts=tuple(media), length=length)
    return Draft(marks, names=(*media, name), length=length)


def _seconds(row: Row, column: int | None) -> float:
    seconds = parse_time(row.cell(column), "")
    if seconds is None:
        raise AnnotationError(
            f"line {row.line}: {row.cell(column)!r} is not a time. Mend the event and export again."
        )
    return seconds
