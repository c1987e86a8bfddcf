"""The teacher: trained on annotations, then on the pool, and judged on videos that it never saw."""

from collections.abc import Sequence

import torch
from torch import Tensor

from surgphase.config.sections import TemporalSettings
from surgphase.models.teacher import Teacher
from surgphase.models.temporal import Prediction, calibrate
from surgphase.training.calibration import correct, fit_calibration
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.examples import Example, sample_weights
from surgphase.training.probe import phase_examples
from surgphase.training.self_training import self_train
from surgphase.training.temporal import train_temporal

# Marginals are too sure. Their logits are scaled by SURE, and by half that with HALF_SURE videos.
SURE, HALF_SURE = 0.75, 1.0


def train_teacher(
    examples: Sequence[Example],
    validation: Sequence[Example],
    phases: int,
    settings: TemporalSettings,
    seed: int,
    journal: Journal = NO_JOURNAL,
    base: Teacher | None = None,
) -> Teacher:
    """From annotations alone, or on top of another workspace's teacher."""
    teacher = train_temporal(
        "cnn-bilstm-crf", examples, validation, phases, settings, seed, journal, base
    )
    assert isinstance(teacher, Teacher)
    if inside := phase_examples(teacher, examples):
        teacher.familiarity.fit((each.features() for each in inside), len(inside))
    if base is None:
        videos = sample_weights(each.labels for each in examples).sum()
        teacher.calibration[0] = SURE * videos / (videos + HALF_SURE)
    return teacher


def learn_from_pool(
    teacher: Teacher, annotated: Sequence[Example], pool: Sequence[Example], rounds: int
) -> list[Tensor | None]:
    """In place. Returns what each video added, the annotated first, for labelling it without.

    Unfamiliar videos add nothing.
    """
    if teacher.probe is None or not rounds:
        return [None] * (len(annotated) + len(pool))
    familiar = [not teacher.unfamiliar(each.features()) for each in pool]
    kept = [each for each, belongs in zip(pool, familiar, strict=True) if belongs]
    added = iter(self_train(teacher, annotated, kept, rounds))
    return [next(added) if belongs else None for belongs in [True] * len(annotated) + familiar]


def calibrate_on_folds(
    teacher: Teacher, folds: Sequence[Sequence[tuple[Prediction, Tensor]]]
) -> list[list[Prediction]]:
    """From each fold's predictions for the videos that it held out, and their labels.

    Returns those predictions as the other folds would have calibrated them.
    """
    correct(teacher.calibration, fit_calibration([each for fold in folds for each in fold]))
    calibrated = []
    for own in folds:
        others = fit_calibration([each for fold in folds if fold is not own for each in fold])
        calibrated.append(
            [
                Prediction(phases, calibrate(torch.from_numpy(confidence), others).numpy())
                for (phases, confidence), _ in own
            ]
        )
    return calibrated
