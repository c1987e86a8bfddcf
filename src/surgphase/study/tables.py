"""The papers' tables, scored from a study's runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, stdev
from typing import NamedTuple

from surgphase.config.params import Params
from surgphase.core.timeline import Timeline
from surgphase.evaluation.metrics import Scores, score
from surgphase.models.temporal import Kind
from surgphase.pipeline.manifests import ALONE
from surgphase.study.dataset import Dataset, Draw
from surgphase.study.experiments import STUDENTS, TEACHER, Run, Variant
from surgphase.study.jobs import Inference

NAMES: dict[Kind, str] = {
    "cnn": "CNN",
    "cnn-crf": "CNN-CRF",
    "cnn-lstm": "CNN-LSTM",
    "cnn-bilstm": "CNN-biLSTM",
    "cnn-bilstm-crf": "CNN-biLSTM-CRF",
}
MODELS = {(TEACHER, "no"): "teacher", ("cnn-lstm", "with"): "student", ("cnn-lstm", "no"): ALONE}
FEATURES = {"spatial": "Spatial", "tecno": "TeCNO"}
PER_PHASE = ("precision", "recall")
OVERALL = ("accuracy", *PER_PHASE, "f1")
ARST_SCORES = ("accuracy", *PER_PHASE, "jaccard")


TITLES = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "jaccard": "Jaccard",
}


class Series(NamedTuple):
    """The rows of one model or phase."""

    name: str
    scores: dict[str, dict[Draw, float]]  # By the score's name, in percent
    model: str = ""  # Its key in metrics.json, if the pipeline trains such a model too


@dataclass(frozen=True)
class Table:
    file: str
    picture: str
    title: str
    note: str
    subject: str  # What its series are
    series: list[Series]


class Tables:
    def __init__(self, dataset: Dataset, runs: Sequence[Run], params: Params) -> None:
        self._runs, self._params = runs, params
        self._test, self._train = (
            {each.id: each.timeline for each in dataset.split(split) if each.timeline}
            for split in ("test", "train")
        )
        self._tested = cache(lambda labelling: self._score(self._test, labelling))

    def teacher_student(self) -> list[Table]:
        """Yu et al.'s Tables 2 to 5. Their Figure 2 is the picture of Table 2."""
        models = [
            _series(f"M{number} {name}", self._alone(kind), ("accuracy", "f1"))
            for number, (kind, name) in enumerate(NAMES.items(), 1)
        ]
        teacher = self._alone(TEACHER)
        phases = [*self._by_phase(teacher), _series("All phases", teacher, PER_PHASE)]
        students = [
            _series(
                f"{NAMES[kind]}, {help_} teacher", scores, OVERALL, MODELS.get((kind, help_), "")
            )
            for kind in STUDENTS
            for help_, scores in (("no", self._alone(kind)), ("with", self._taught(kind)))
        ]
        return [
            Table(
                "table2",
                "figure2",
                "Table 2 and Figure 2: the teacher and its ablations",
                "Each model learnt from its mini-set alone.",
                "model",
                models,
            ),
            Table(
                "table3",
                "table3",
                "Table 3: the teacher, by phase",
                "A phase is scored on the test videos that have it.",
                "phase",
                phases,
            ),
            Table(
                "table4",
                "table4",
                "Table 4: the completed label sets",
                "Scored on the annotated training videos. As in the paper, the mini-set's own "
                "annotations count, except in the rows that say otherwise.",
                "phase",
                self._completed(),
            ),
            Table(
                "table5",
                "table5",
                "Table 5: with and without the teacher's labels",
                "With the teacher, a model learnt from the completed label set. For the "
                "CNN-biLSTM-CRF that is self-learning.",
                "model",
                students,
            ),
        ]

    def arst(self, bands: Sequence[Variant], parts: Sequence[Variant]) -> list[Table]:
        def series(name: str, variant: Variant) -> Series:
            scores = self._on_test(lambda run: run.arst[variant])
            return _series(name, scores, ARST_SCORES)

        def describe(variant: Variant) -> str:
            delay = variant.cci / self._params.video.fps
            inference = f"CCI ({delay:.4g} s delay)" if variant.cci else "no CCI"
            decoder = "AR" if variant.autoregressive else "no AR"
            return f"{FEATURES[variant.features]}, {decoder}, {inference}"

        return [
            Table(
                "arst-band",
                "arst-band",
                "ARST: the band's width",
                "With spatial features and auto-regression, and without CCI. W counts samples.",
                "band",
                [series(f"W = {each.band}", each) for each in bands],
            ),
            Table(
                "arst-parts",
                "arst-parts",
                "ARST: features, auto-regression (AR) and CCI",
                f"With W = {self._params.arst.band}. CCI holds each phase back by up to its delay.",
                "model",
                [series(describe(each), each) for each in parts],
            ),
        ]

    def _completed(self) -> list[Series]:
        whole, rest = {}, {}
        for run in self._runs:
            if run.draw.size is not None:
                whole[run.draw] = self._score(self._train, run.completed)
            if hidden := {k: v for k, v in self._train.items() if k not in run.draw.videos}:
                rest[run.draw] = self._score(hidden, run.completed)
        return [
            *self._by_phase(whole),
            _series("All phases", whole, OVERALL),
            _series("All phases, outside the mini-set", rest, OVERALL),
        ]

    def _alone(self, kind: Kind) -> dict[Draw, Scores]:
        return self._on_test(lambda run: run.alone[kind])

    def _taught(self, kind: Kind) -> dict[Draw, Scores]:
        return self._on_test(lambda run: run.taught[kind])

    def _on_test(self, labelling_of: Callable[[Run], Inference]) -> dict[Draw, Scores]:
        return {run.draw: self._tested(labelling_of(run)) for run in self._runs}

    def _score(self, truth: Mapping[str, Timeline], labelling: Inference) -> Scores:
        return score(truth, labelling.read(), self._params.phases)

    @staticmethod
    def _by_phase(scores: Mapping[Draw, Scores]) -> list[Series]:
        """All of `scores` have one truth, and so the same phases."""
        tables = {draw: each.by_phase for draw, each in scores.items()}
        return [
            Series(phase, {k: {d: t[k].iloc[row] for d, t in tables.items()} for k in PER_PHASE})
            for row, phase in enumerate(next(iter(tables.values()))["phase"])
        ]


def _series(
    name: str, scores: Mapping[Draw, Scores], keys: Sequence[str], model: str = ""
) -> Series:
    values = {key: {draw: each.summary[key] for draw, each in scores.items()} for key in keys}
    return Series(name, values, model)


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # The sample's. None for a single run.


def column(draw: Draw) -> str:
    return f"all {len(draw.videos)}" if draw.size is None else str(draw.size)


def columns(table: Table) -> list[str]:
    draws = (draw for each in table.series for values in each.scores.values() for draw in values)
    return list(dict.fromkeys(map(column, draws)))


def spreads(values: Mapping[Draw, float]) -> dict[str, Spread]:
    """By column."""
    repeats: dict[str, list[float]] = {}
    for draw, value in values.items():
        repeats.setdefault(column(draw), []).append(value)
    return {name: Spread(fmean(v), stdev(v) if len(v) > 1 else None) for name, v in repeats.items()}
