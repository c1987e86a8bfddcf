"""The archive in two tables, a row a segment and a row an operation, each as CSV and Parquet."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from surgphase.core import workspace
from surgphase.core.tables import csv_text
from surgphase.pipeline.manifests import Labelled
from surgphase.pipeline.publishing import publish_file
from surgphase.report.cases import CaseRow, column_titles, to_milliseconds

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
_AFTER_PHASES = {"expected_accuracy": pa.float64(), "flags": pa.string(), "cut_off": pa.string()}
# What a float holds exactly. Leading zeros make it an identifier, and so does a greater length.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,8})(\.[0-9]{1,6})?")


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
            None if case.expected_accuracy is None else round(case.expected_accuracy, 1),
            *(" ".join(case.flags), "; ".join(row.cut_off)),
            *((Decimal(text) if number else text) if text else None for text, number in own),
        ]

    _write(workspace.CASES, pa.schema(types), [cells(row) for row in cases])


def is_numeric(cases: Sequence[CaseRow], title: str) -> bool:
    """Whether one of the user's columns holds numbers, and otherwise only empty cells."""
    texts = [text for row in cases if (text := row.columns.get(title))]
    return bool(texts) and all(map(_NUMBER.fullmatch, texts))


def _write(path: Path, schema: pa.Schema, rows: Sequence[Sequence[object]]) -> None:
    """A `Decimal` keeps its digits in the CSV."""
    columns = [
        [float(cell) if isinstance(cell := row[index], Decimal) else cell for row in rows]
        for index in range(len(schema))
    ]
    pq.write_table(pa.table(columns, schema=schema), parquet := pa.BufferOutputStream())
    publish_file(path.with_suffix(".parquet"), parquet.getvalue().to_pybytes())
    publish_file(path, csv_text(schema.names, rows))
