"""Which models learn from which labels: Yu et al.'s sections 2.4 and 2.5, and ARST's ablations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from surgphase.archive.operations import Operation
from surgphase.config.params import Params
from surgphase.config.sections import Schedule
from surgphase.models.temporal import Kind
from surgphase.study.dataset import Dataset, Draw
from surgphase.study.jobs import Inference, Map, Temporal, Training, Tuning, work_out

TEACHER: Kind = "cnn-bilstm-crf"
STUDENTS: tuple[Kind, ...] = ("cnn-lstm", TEACHER)


class Variant(NamedTuple):
    """What an ablation changes in the `arst` section."""

    features: str
    band: int
    autoregressive: bool
    cci: int


@dataclass(frozen=True)
class Run:
    """The experiments on one mini-set. All but `completed` label the test videos."""

    draw: Draw
    alone: dict[Kind, Inference]  # Models that learnt from the mini-set only
    completed: Inference  # Of every training video, by the teacher
    taught: dict[Kind, Inference]  # Models that learnt from the completed labels
    arst: dict[Variant, Inference]


def recipes(params: Params) -> dict[Kind, Temporal]:
    """The paper's M1 to M5."""

    def ablation(kind: Kind, schedule: Schedule) -> Temporal:
        changes = schedule.model_dump()
        if "lstm" not in kind:  # Dropout is for an LSTM's output, and would fall on the features.
            changes["dropout"] = 0.0
        return Temporal(kind, params.teacher.model_copy(update=changes))

    models = [
        ablation("cnn", params.study.cnn),
        ablation("cnn-crf", params.study.cnn_crf),
        Temporal("cnn-lstm", params.student),
        ablation("cnn-bilstm", params.study.cnn_bilstm),
        Temporal(TEACHER, params.teacher),
    ]
    return {each.kind: each for each in models}


def band_variants(bands: Sequence[int]) -> list[Variant]:
    """The paper varies the band on spatial features, without CCI."""
    return [Variant("spatial", band, True, 0) for band in bands]


def part_variants(params: Params) -> list[Variant]:
    """For each kind of feature: neither auto-regression nor CCI, then the first, then both."""
    steps = dict.fromkeys([(False, 0), (True, 0), (True, params.arst.cci)])
    kinds = ("spatial", "tecno")
    return [Variant(features, params.arst.band, *step) for features in kinds for step in steps]


def experiment(
    dataset: Dataset,
    draws: Sequence[Draw],
    variants: Sequence[Variant],
    params: Params,
    map_jobs: Map,
) -> list[Run]:
    """Run what is not stored yet. No job is given a training or test label outside its draw."""
    val, test = dataset.split("val"), [_hidden(each) for each in dataset.split("test")]
    models = recipes(params)

    def without_teacher(draw: Draw) -> Run:
        pool = [
            each if each.id in draw.videos else _hidden(each) for each in dataset.split("train")
        ]
        annotated = [each for each in pool if each.timeline]
        cnn = Tuning(annotated, val, params, params.pretrain.fine_tune)
        alone = {k: Inference(Training(cnn, cnn.train, m), test) for k, m in models.items()}
        return Run(draw, alone, Inference(alone[TEACHER].model, pool), {}, {})

    def with_teacher(run: Run) -> Run:
        timelines = run.completed.read()
        pool = [replace(each, timeline=timelines[each.id]) for each in run.completed.videos]
        cnn = Tuning(pool, val, params) if params.student.retrain_cnn else run.completed.model.cnn
        taught = {kind: Inference(Training(cnn, pool, models[kind]), test) for kind in STUDENTS}
        arst = {}
        for variant in variants:
            # CCI is inference only, so the variants with and without it are one trained model.
            settings = params.arst.model_copy(
                update=variant._asdict() | {"cci": 0, "enabled": True}
            )
            arst[variant] = Inference(Training(cnn, pool, settings), test, variant.cci)
        return replace(run, taught=taught, arst=arst)

    runs = [without_teacher(draw) for draw in draws]
    work_out((job for run in runs for job in (*run.alone.values(), run.completed)), map_jobs)
    runs = [with_teacher(run) for run in runs]
    work_out((job for run in runs for job in (*run.taught.values(), *run.arst.values())), map_jobs)
    return runs


def _hidden(operation: Operation) -> Operation:
    return replace(operation, timeline=None)
