"""Label quality on the fixed splits of six Cholec80 operations, and what each ingredient adds.

Needs $SURGPHASE_REAL_DATA. The first run fine-tunes 30 CNN tops, in about half an hour on 2 cores.
"""

import argparse
import contextlib
import io
import os
from functools import cache
from unittest.mock import patch

import cholec6
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import accuracy_score, f1_score

from surgphase.admin.scaffold import preset_settings
from surgphase.archive.operations import Operation
from surgphase.config.params import make_params
from surgphase.evaluation.confidence import accuracy_by_coverage, calibration_error
from surgphase.models import probe
from surgphase.models import teacher as teacher_module
from surgphase.models.student import CausalState
from surgphase.pipeline.doubts import find_doubts
from surgphase.training import probe as fitting
from surgphase.training.examples import Example, folds
from surgphase.training.teacher import Videos, train_teacher
from surgphase.training.temporal import train_temporal

PARAMS, PHASES = cholec6.PARAMS, len(cholec6.PARAMS.phases)
PAPER = make_params(**preset_settings("paper"))


def truth(video):
    return cholec6.operations()[1][video]


def examples(features, videos):
    return [Example(features[v].clone, torch.from_numpy(truth(v))) for v in videos]


def scores(video, phases):
    f1 = f1_score(truth(video), phases, average="macro")
    return 100 * accuracy_score(truth(video), phases), 100 * f1


@cache
def default_teacher(labelled):
    features = cholec6.features(len(labelled))[labelled]
    return train_temporal(
        "cnn-bilstm-crf", examples(features, labelled), [], PHASES, PARAMS.teacher, 0
    )


def teacher(size, settings=PARAMS.teacher, tuned=True):
    for labelled, others in cholec6.splits(size):
        features = cholec6.features(size, tuned)[labelled]
        model = train_temporal(
            "cnn-bilstm-crf", examples(features, labelled), [], PHASES, settings, 0
        )
        yield from (scores(video, model.label(features[video]).phases) for video in others)


@cache
def pseudo_labels(labelled, video):
    features = cholec6.features(len(labelled))[labelled][video]
    return torch.from_numpy(default_teacher(labelled).label(features).phases)


def student(size, settings=PARAMS.student, tuned=True, taught=True):
    """Each unlabelled video is held out in turn, and the others are pseudo-labelled."""
    for labelled, others in cholec6.splits(size):
        features = cholec6.features(size, tuned)[labelled]
        for video in others:
            datasets = examples(features, labelled) + [
                Example(features[v].clone, pseudo_labels(labelled, v), manual=False)
                for v in others
                if taught and v != video
            ]
            model = train_temporal("cnn-lstm", datasets, [], PHASES, settings, 0)
            yield scores(video, model.label(features[video]).phases)


@cache
def calibrated_teacher(labelled):
    """With its folds' guesses. The folds' CNNs are kept only for three labelled videos."""
    features = cholec6.features(len(labelled))
    tops = [labelled, *(tuple(kept) for kept, _ in folds(labelled, PARAMS.sample.folds))]
    views = [Videos(examples(features[top], labelled), []) for top in tops if top in features]
    return train_teacher(views, PHASES, PARAMS.teacher, 0)


def doubtful(model, features):
    """The doubts that `pseudo_label` lists for a video, each with its samples."""
    fps = PARAMS.video.fps
    operation = Operation("", len(features) / fps, "train", None)
    found = find_doubts(model.posterior(features), operation, model.probe.prior, PARAMS)
    return [(each.chance, slice(round(each.start * fps), round(each.end * fps))) for each in found]


def doubts(size, share=0.2):
    """The errors in the most doubtful stretches. Time outside every stretch finds none."""

    def caught(stretches, samples):
        totals = np.cumsum([(0, 0, 0), *sorted(stretches, key=lambda each: -each[0])], 0)
        return np.interp(share * samples, totals[:, 1], totals[:, 2])

    errors = within = pooled = flagged = 0
    for labelled, others in cholec6.splits(size):
        model, features = calibrated_teacher(labelled)[0], cholec6.features(size)[labelled]
        together = []
        for video in others:
            wrong = model.label(features[video]).phases != truth(video)
            own = [(c, len(wrong[s]), wrong[s].sum()) for c, s in doubtful(model, features[video])]
            together += own
            errors += wrong.sum()
            within += caught(own, len(wrong))
            flagged += bool(model.unfamiliar(features[video]))
        pooled += caught(together, sum(len(truth(video)) for video in others))
    print(
        f"{size} labelled: the most doubtful {share:.0%} of the time holds {within / errors:.1%} "
        f"of the errors within each video, and {pooled / errors:.1%} across a split's videos. "
        f"{flagged} videos are called unfamiliar."
    )


def reviewed(size, stretches):
    """Two more videos have their most doubtful stretches corrected. The CNN stays as it was."""
    for labelled, others in cholec6.splits(size):
        features = cholec6.features(size)[labelled]
        for chosen in (others[:2], others[-2:]):
            datasets = examples(features, labelled)
            for video in chosen if stretches else ():
                labels = torch.full((len(truth(video)),), -1)
                for _, part in doubtful(default_teacher(labelled), features[video])[:stretches]:
                    labels[part] = torch.from_numpy(truth(video)[part])
                datasets.append(Example(features[video].clone, labels))
            model = default_teacher(labelled)
            if stretches:
                model = train_temporal("cnn-bilstm-crf", datasets, [], PHASES, PARAMS.teacher, 0)
            yield from (
                scores(v, model.label(features[v]).phases) for v in others if v not in chosen
            )


def confidence(size):
    """What the labels' files state, a confidence for each segment, against what is right."""
    tables, estimates = [], []
    for labelled, others in cholec6.splits(size):
        model, unseen = calibrated_teacher(labelled)
        estimates += [scores(labelled[i], guess.phases) for i, guess in unseen.items()]
        for video in others:
            phases, sure = model.label(cholec6.features(size)[labelled][video])
            segments = np.cumsum(np.diff(phases, prepend=-1) != 0)
            stated = pd.Series(sure).groupby(segments).transform("mean")
            table = {"confidence": stated, "right": phases == truth(video), "seconds": 1.0}
            tables.append(pd.DataFrame(table).assign(split=str(labelled)))
    judged = pd.concat(tables)
    each = np.mean([calibration_error(rows) for _, rows in judged.groupby("split")])
    curve = accuracy_by_coverage(judged).set_index("coverage")["accuracy"]
    pooled = calibration_error(judged)
    print(f"{size} labelled: calibration error {pooled:.3f} pooled, {each:.3f} a split")
    print("  accuracy by coverage:", curve.round(1).to_dict())
    if estimates:
        print("  cross-validated accuracy and F1:", np.mean(estimates, 0).round(1))


def row(name, protocol, sizes, change=None, **options):
    with change or contextlib.nullcontext():
        cells = ["{:.1f} / {:.1f}".format(*np.mean(list(protocol(n, **options)), 0)) for n in sizes]
    print("|", " | ".join([name, *cells]), "|", flush=True)


def ablations(sizes):
    def untrained(settings):
        return settings.model_copy(update={"steps": 0})

    def whole(change):
        return patch.object(probe.Centring, "whole", change)

    def uncentred():
        return patch.object(CausalState, "centre", lambda s, x: s._path.centring.standardise(x))

    def distrustful():
        return patch.object(teacher_module, "below", lambda value, _: 0 * value)

    row("teacher, no fine-tuning", teacher, sizes, tuned=False)
    row("teacher, no centring or whitening", teacher, sizes, whole(probe.Centring.standardise))
    row("teacher, no whitening", teacher, sizes, patch.object(probe, "WHITENING", 1e12))
    row("teacher, no adaptation", teacher, sizes, patch.object(teacher_module, "ROUNDS", 0))
    row("teacher, no face value", teacher, sizes, distrustful())
    row("teacher, no counted order", teacher, sizes, patch.object(fitting, "UNSEEN_CHANGE", 1e3))
    row("teacher, no biLSTM", teacher, sizes, settings=untrained(PARAMS.teacher))
    # The LSTM takes most of the time and adds little, so the student's other rows go without it.
    linear = untrained(PARAMS.student)
    row("student, no LSTM", student, sizes, settings=linear)
    row("and no fine-tuning", student, sizes, settings=linear, tuned=False)
    row("and no running mean", student, sizes, uncentred(), settings=linear)
    row(
        "and no face value",
        student,
        sizes,
        distrustful(),
        settings=linear,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 3, 5], choices=[1, 3, 5])
    parts = ["main", "confidence", "doubts", "review", "ablations", "paper"]
    parser.add_argument("--parts", nargs="+", default=parts[:3], choices=parts)
    arguments = parser.parse_args()
    if "SURGPHASE_REAL_DATA" not in os.environ:
        print("Skipped: SURGPHASE_REAL_DATA is not set.")
        return
    sizes = arguments.sizes
    for size in sizes:  # Before any ablation is in force.
        for labelled, others in cholec6.splits(size):
            for video in others:
                pseudo_labels(labelled, video)
    print("| accuracy / macro F1, by labelled videos |", " | ".join(map(str, sizes)), "|")
    with contextlib.redirect_stderr(io.StringIO()):  # Hundreds of progress bars
        if "main" in arguments.parts:
            row("teacher", teacher, sizes)
            row("student", student, sizes)
            row("student without the teacher", student, sizes, taught=False)
        if "ablations" in arguments.parts:
            ablations(sizes)
        if "paper" in arguments.parts:
            row("the paper's biLSTM-CRF on these features", teacher, sizes, settings=PAPER.teacher)
        if "review" in arguments.parts:
            for count in (0, 1, 5, 20):
                name = f"teacher, {count} reviewed stretches in two more videos"
                row(name, reviewed, [size for size in sizes if size < 5], stretches=count)
        if "doubts" in arguments.parts:
            for size in sizes:
                doubts(size)
        if "confidence" in arguments.parts:
            for size in sorted({1, 3} & set(sizes)):
                confidence(size)


if __name__ == "__main__":
    main()
