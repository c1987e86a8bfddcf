"""Every video's segments in one table, for analysis."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from surgphase.core import workspace
from surgphase.core.files import atomic
from surgphase.core.tables import csv_text
from surgphase.pipeline.manifests import Labelled
from surgphase.pipeline.publishing import publish_file

SCHEMA = pa.schema(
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


def write_segments(videos: Sequence[Labelled]) -> None:
    """The rows are those of `outputs/labels`, to the millisecond."""
    rows = []
    for video in sorted(videos, key=lambda each: each.entry.name):
        name, split = video.entry.name, video.entry.operation.split
        for each in video.timeline.segments:
            start, end = round(each.start, 3), round(each.end, 3)
            label = (each.phase, round(each.confidence, 3), each.source, bool(video.unfamiliar))
            if start < end:
                rows.append((name, split, start, end, round(end - start, 3), *label))
    columns = [[row[index] for row in rows] for index in range(len(SCHEMA))]
    with atomic(workspace.SEGMENTS_PARQUET) as partial:
        pq.write_table(pa.table(columns, schema=SCHEMA), partial)
    publish_file(workspace.SEGMENTS, csv_text(SCHEMA.names, rows))
