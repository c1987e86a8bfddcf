"""All that the report tells of, read from the workspace."""

import platform
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

from pydantic import ValidationError

from surgphase.archive.operations import Operation
from surgphase.audit.design import Design
from surgphase.audit.storing import design_of
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.tables import FileError, find_header, read_rows
from surgphase.errors import Problem
from surgphase.evaluation import Scored
from surgphase.inference.bundle import Card, base_bundle
from surgphase.pipeline.manifests import (
    ALONE,
    AUDIT,
    COLUMNS,
    CROSS_VALIDATED,
    ESTIMATE,
    EVALUATED,
    LABELLED,
    MINISET,
    Estimate,
    Evaluated,
    Labelled,
    curves_of,
)
from surgphase.pipeline.publishing import report_problems
from surgphase.training import Curve

LIBRARIES = ("surgphase", "torch", "timm", "av", "numpy", "dvc")


TITLES = {"teacher": "Teacher", "student": "Student", ALONE: "Student without the teacher"}


@dataclass(frozen=True)
class Findings:
    params: Params
    videos: list[Labelled]
    columns: dict[str, dict[str, str]]  # The user's own, by video
    estimate: Estimate | None
    design: Design
    miniset: list[Operation]
    base: Card | None  # Of the model that the workspace started from
    written: date
    full_run: bool  # If not, what follows the teacher is as an earlier run left it
    evaluated: Evaluated
    evaluated_on: date | None  # None while there is no student
    cross_validated: Scored | None
    curves: dict[str, Curve]
    study: dict[str, list[tuple[int, float]]]
    problems: list[Problem]
    versions: dict[str, str]


def gather(params: Params, *, full_run: bool) -> Findings:
    evaluated = EVALUATED.read() if full_run else _earlier_evaluation(params.phases)
    return Findings(
        params,
        videos := LABELLED.read(),
        COLUMNS.read(),
        ESTIMATE.read(),
        design_of(videos, AUDIT.read()),
        MINISET.read().train,
        base.card if (base := base_bundle(params)) else None,
        date.today(),
        full_run,
        evaluated or Evaluated({}, [], {}, {}),
        date.fromtimestamp(EVALUATED.path.stat().st_mtime) if evaluated else None,
        CROSS_VALIDATED.read() if CROSS_VALIDATED.path.exists() else None,
        read_curves(),
        read_study(workspace.STUDY_RUNS),
        sorted(report_problems()),
        {name: version(name) for name in LIBRARIES} | {"Python": platform.python_version()},
    )


def _earlier_evaluation(phases: list[str]) -> Evaluated | None:
    """The last full run's, unless that had other phases or was another release's."""
    try:
        evaluated = EVALUATED.read()
    except FileNotFoundError, ValidationError:
        return None
    timelines = (each for model in evaluated.predicted.values() for each in model.values())
    return evaluated if all(s.phase in phases for t in timelines for s in t.segments) else None


def read_curves() -> dict[str, Curve]:
    manifests = map(curves_of, ["pretrain", "teacher", "self_train", "student", "refine"])
    return {k: v for each in manifests if each.path.exists() for k, v in each.read().items()}


def read_study(runs: Path) -> dict[str, list[tuple[int, float]]]:
    """Each model's mean accuracy by size. Empty unless `runs` is a table as a study writes it."""
    repeats: dict[str, dict[int, list[float]]] = {model: defaultdict(list) for model in TITLES}
    try:
        table = find_header(read_rows(runs), "model", "score", "size", "value")
        if not table:
            return {}
        columns = [table.column(title) for title in ("model", "score", "size", "value")]
        for model, score, size, value in (map(each.cell, columns) for each in table.rows):
            if model in TITLES and score == "accuracy":
                repeats[model][int(size.removeprefix("all "))].append(float(value))
    except FileError, ValueError:
        return {}
    return {
        TITLES[model]: [(size, fmean(sizes[size])) for size in sorted(sizes)]
        for model, sizes in repeats.items()
        if sizes
    }
