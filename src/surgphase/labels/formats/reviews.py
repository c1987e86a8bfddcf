"""What the review loop puts among the annotations, and what must never be put there."""

from dataclasses import dataclass, replace

from surgphase.core.tables import Table, csv_text
from surgphase.core.timeline import Segment, Timeline
from surgphase.labels.draft import AnnotationError, Draft
from surgphase.labels.formats import table
from surgphase.labels.formats.columns import Columns

# Every file from `review export` has this key, in a task's data or among ELAN's properties.
STAMP = "surgphase"
# ELAN's tier of phases. Its name also stands in the tables that ELAN exports.
TIER = "Phases (surgphase)"
NOT_IMPORTED = (
    "it comes from `surgphase review export`, so it may hold guesses that nobody checked. Move it "
    "out of this folder, and give Label Studio's JSON or ELAN's .eaf to `surgphase review import`."
)

SUFFIX = ".review.csv"
OVERRULES = "overrules"
SIGNATURE = ("who", "when")


@dataclass(frozen=True)
class Signed(Segment):
    """A row that says who set it, and when."""

    who: str = ""
    when: str = ""  # ISO 8601


def review_csv(adds: Timeline, overrules: Timeline) -> str:
    """Checked stretches that add to a video's annotation, and those that stand in its place."""
    rows = [
        [each.start, each.end, each.phase, each.source, flag]
        + ([each.who, each.when] if isinstance(each, Signed) else ["", ""])
        for timeline, flag in ((adds, "no"), (overrules, "yes"))
        for each in timeline.stated
    ]
    header = ["start", "end", "phase", "source", OVERRULES]
    header += SIGNATURE if any(any(row[-2:]) for row in rows) else ()
    return csv_text(header, (row[: len(header)] for row in sorted(rows)))


def read(sheet: Table, columns: Columns) -> list[Draft] | None:
    """None unless the table has the column that marks it as an addition."""
    if (column := sheet.column(OVERRULES)) is None:
        return None
    flags = {f"line {row.line}": row.cell(column).lower() or "no" for row in sheet.rows}
    drafts = []
    for draft in table.read(sheet, columns):
        if odd := [mark for mark in draft.marks if flags[mark.place] not in ("yes", "no")]:
            raise AnnotationError(f"{odd[0].place}: write `yes` or `no` under `{OVERRULES}`.")
        marks = [mark._replace(source=mark.source or "reviewed") for mark in draft.marks]
        adds, overrules = ([m for m in marks if flags[m.place] == f] for f in ("no", "yes"))
        drafts += [
            replace(draft, marks=adds, layer="adds"),
            replace(draft, marks=overrules, layer="overrules"),
        ]
    return [draft for draft in drafts if draft.marks]
