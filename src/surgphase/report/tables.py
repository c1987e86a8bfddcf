"""The archive as tables: of segments and of operations, also as Parquet, and of mean durations."""

from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from surgphase.core import workspace
from surgphase.core.tables import csv_text
from surgphase.pipeline.manifests import Labelled
from surgphase.pipeline.publishing import publish_file
from surgphase.report.cases import CaseRow, column_titles, is_numeric, to_milliseconds
from surgphase.report.durations import Means

SEGMENTS = pa.schema(
    {
        "video": pa.string(),
        "split": pa.string(),
        "start": pa.float64(),
        "end": pa.float64(),
        "duration": pa.float64(),
        "phase": pa.string(),
        "confidence": pa.float64(),
        "source": pa.string(),
        "unfamiliar": pa.bool_(),
    }
)
_BEFORE_PHASES = {"video": pa.string(), "start": pa.float64(), "end": pa.float64()}
_AFTER_PHASES = dict.fromkeys(["split", "source", "flags", "cut_off"], pa.string())


def write_segments(videos: Sequence[Labelled]) -> None:
    """The rows are those of `outputs/labels`."""
    rows = []
    for video in sorted(videos, key=lambda each: each.entry.name):
        name, split = video.entry.name, video.entry.operation.split
        for s in to_milliseconds(video.timeline.segments):
            label = (s.phase, round(s.confidence, 3), s.source, bool(video.unfamiliar))
            rows.append([name, split, s.start, s.end, round(s.end - s.start, 3), *label])
    _write(workspace.SEGMENTS, SEGMENTS, rows)


def write_cases(cases: Sequence[CaseRow], phases: Sequence[str]) -> None:
    numeric = {title: is_numeric(cases, title) for title in column_titles(cases)}
    types = dict(_BEFORE_PHASES)

    def free(title: str, origin: str) -> str:
        while title in types or title in _AFTER_PHASES:
            title += f" ({origin})"
        return title

    for phase in phases:
        types[free(phase, "phase")] = pa.float64()
    types |= _AFTER_PHASES
    for title, number in numeric.items():
        types[free(title, workspace.LISTING.name)] = pa.float64() if number else pa.string()

    def cells(row: CaseRow) -> list[object]:
        case, own = row.case, [(row.columns.get(t), number) for t, number in numeric.items()]
        return [
            *(row.name, round(case.start, 3), round(case.end, 3)),
            *(row.seconds.get(phase, 0.0) for phase in phases),
            *(row.video.entry.operation.split, row.source),
            *(" ".join(case.flags), "; ".join(row.cut_off)),
            *((Decimal(text) if number else text) if text else None for text, number in own),
        ]

    _write(workspace.CASES, pa.schema(types), [cells(row) for row in cases])


def write_durations(means: Means, phases: Sequence[str]) -> None:
    """The whole archive's rows come first, with no column and no group."""
    groups = [(phase, "", means.overall(phase)) for phase in phases] + [
        (phase, title, group)
        for title, comparison in means.comparisons(phases).items()
        for phase, own in comparison.phases.items()
        for group in own
    ]
    rows = []
    for phase, title, group in groups:
        if mean := group.mean:
            figures = [round(each, 1) for each in (mean.value, *(mean.bounds or ()))] + [None] * 2
            rows.append([phase, title, group.name, group.counted, *figures[:3], mean.basis])
    header = ["phase", "column", "group", "operations", "mean", "low", "high", "basis"]
    publish_file(workspace.DURATIONS, csv_text(header, rows))


def _write(path: Path, schema: pa.Schema, rows: Sequence[Sequence[object]]) -> None:
    """A `Decimal` keeps its digits in the CSV."""
    columns = [
        [float(cell) if isinstance(cell := row[index], Decimal) else cell for row in rows]
        for index in range(len(schema))
    ]
    pq.write_table(pa.table(columns, schema=schema), parquet := pa.BufferOutputStream())
    publish_file(path.with_suffix(".parquet"), parquet.getvalue().to_pybytes())
    publish_file(path, csv_text(schema.names, rows))
