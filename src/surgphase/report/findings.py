"""All that the report tells of, read from the workspace."""

import platform
from collections import defaultdict
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

from surgphase.archive.operations import Operation
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.tables import FileError, find_header, read_rows
from surgphase.errors import Problem
from surgphase.evaluation.metrics import Scored
from surgphase.pipeline.journal import read_curves
from surgphase.pipeline.manifests import CROSS_VALIDATED, EVALUATED, MINISET, Evaluated, Labelled
from surgphase.pipeline.publishing import report_problems
from surgphase.training.optimiser import Curve

LIBRARIES = ("surgphase", "torch", "timm", "av", "numpy", "dvc")


ROWS = {
    "CNN-biLSTM-CRF, no teacher": "Teacher",
    "CNN-LSTM, with teacher": "Student",
    "CNN-LSTM, no teacher": "Student without the teacher",
}


@dataclass(frozen=True)
class Findings:
    params: Params
    videos: list[Labelled]
    miniset: list[Operation]
    evaluated: Evaluated
    cross_validated: Scored | None
    teacher_added_labels: bool  # To what the student learned from
    curves: dict[str, Curve]
    study: dict[str, list[tuple[int, float]]]
    problems: list[Problem]
    versions: dict[str, str]


def gather(params: Params, videos: list[Labelled]) -> Findings:
    return Findings(
        params,
        videos,
        MINISET.read().train,
        EVALUATED.read(),
        CROSS_VALIDATED.read() if CROSS_VALIDATED.path.exists() else None,
        workspace.STUDENT_ALONE.exists(),
        read_curves(),
        read_study(workspace.STUDY_RUNS),
        sorted(report_problems()),
        {name: version(name) for name in LIBRARIES} | {"Python": platform.python_version()},
    )


def read_study(runs: Path) -> dict[str, list[tuple[int, float]]]:
    """Each model's mean accuracy by size. Empty unless `runs` is a table as a study writes it."""
    repeats: dict[str, dict[int, list[float]]] = {row: defaultdict(list) for row in ROWS}
    try:
        table = find_header(read_rows(runs), "row", "score", "size", "value")
        if not table:
            return {}
        columns = [table.column(title) for title in ("row", "score", "size", "value")]
        for row, score, size, value in (map(each.cell, columns) for each in table.rows):
            if row in ROWS and score == "accuracy":
                repeats[row][int(size.removeprefix("all "))].append(float(value))
    except (FileError, ValueError):
        return {}
    return {
        ROWS[row]: [(size, fmean(sizes[size])) for size in sorted(sizes)]
        for row, sizes in repeats.items()
        if sizes
    }
