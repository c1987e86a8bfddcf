"""Reading `data/audit.csv`: the moments and operations drawn for a person to judge blind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.tables import FileError, Row, Table, find_header, read_rows
from surgphase.errors import Problem
from surgphase.labels.draft import AnnotationError, Draft, Mark
from surgphase.labels.matching import Videos
from surgphase.labels.times import parse_time
from surgphase.labels.vocabulary import Vocabulary

COLUMNS = ("video", "time", "phase", "who", "when")
CANNOT_TELL = "cannot tell"
MOST_ROWS = 100_000


class Moment(NamedTuple):
    video: str
    time: float
    phase: str = ""  # The answer, if there is one: a phase, NO_OPERATION or CANNOT_TELL
    line: int = 0


@dataclass(frozen=True)
class Audit:
    """In the order of the file."""

    moments: list[Moment] = field(default_factory=list)
    operations: list[str] = field(default_factory=list)


def audit_table() -> tuple[list[Row], Table]:
    """Any rows above the header, and the table. Raises FileError."""
    rows = read_rows(workspace.AUDIT) if workspace.AUDIT.exists(follow_symlinks=False) else []
    if not (table := find_header(rows or [Row(1, [*COLUMNS])], *COLUMNS[:3])):
        raise FileError(workspace.AUDIT, "it needs a header with `video`, `time` and `phase`.")
    if len(table.rows) > MOST_ROWS:
        raise FileError(workspace.AUDIT, f"it has more than the limit of {MOST_ROWS:,} rows.")
    return [row for row in rows if row.line < table.header.line], table


def read_audit(
    durations: Mapping[str, float], params: Params
) -> tuple[Audit, list[Problem], list[Problem]]:
    """Of the videos with these names. Raises FileError.

    With it come the rows that do not count: first those of operations, which may have been renamed
    and would then train, and then the others.
    """
    _, table = audit_table()
    videos, vocabulary = Videos(durations), Vocabulary(params.phases, params.labels, [CANNOT_TELL])
    columns = [table.column(name) for name in COLUMNS[:3]]
    moments: dict[tuple[str, float], Moment] = {}
    operations: dict[str, None] = {}

    def read(row: Row) -> None:
        (written, time, phase), place = map(row.cell, columns), f"line {row.line}"
        if any(row.cells[len(table.header.cells) :]):
            raise AnnotationError(f"{place}: it has more cells than the header. Mend its commas.")
        if len(names := videos.find(written)) != 1:
            cause = "several videos are" if names else "no video is"
            raise AnnotationError(f"{place}: {cause} called {written!r}. Mend or delete the row.")
        if not time and not phase:
            operations[names[0]] = None
            return
        seconds = parse_time(time, "")
        if seconds is None or not seconds < durations[names[0]]:
            raise AnnotationError(f"{place}: {time!r} is no time within {names[0]}. Write seconds.")
        # The editor's digits count from 1.
        [mark] = vocabulary.translate(Draft([Mark(seconds, None, phase, place)]), 1).marks
        moment = Moment(names[0], round(seconds, 3), CANNOT_TELL if mark.ignored else mark.label)
        first = moments.setdefault(moment[:2], moment._replace(line=row.line))
        if moment.phase and first.phase != moment.phase:
            answer = CANNOT_TELL if first.phase else moment.phase
            moments[moment[:2]] = moment._replace(phase=answer, line=row.line)
            if first.phase:
                raise AnnotationError(f"{place}: line {first.line} has another answer. Keep one.")

    blocking, problems = list[Problem](), list[Problem]()
    for row in table.rows:
        try:
            if row.cells != table.header.cells:  # Lists that were pasted together repeat it.
                read(row)
        except AnnotationError as error:
            lost = row.cell(columns[0]) and not any(map(row.cell, columns[1:]))
            (blocking if lost else problems).append(Problem(workspace.AUDIT.as_posix(), str(error)))
    return Audit([*moments.values()], [*operations]), blocking, problems
