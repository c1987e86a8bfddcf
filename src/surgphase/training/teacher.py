"""The teacher, with confidence calibrated on videos that it did not learn from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from surgphase.config.sections import TemporalSettings
from surgphase.models.teacher import Teacher
from surgphase.models.temporal import Prediction, calibrate
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.examples import Example, folds, sample_weights
from surgphase.training.temporal import train_temporal

# Marginals from few videos are far too sure. With this many, their logits are halved.
HALF_SURE = 4
# A few videos make a noisy correction to that, so it is pulled towards none with this weight.
CAUTION = 0.3


class Videos(NamedTuple):
    """The mini-set and the validation videos, as one top of the CNN sees them."""

    train: Sequence[Example]
    val: Sequence[Example]


def train_teacher(
    views: Sequence[Videos],
    phases: int,
    settings: TemporalSettings,
    seed: int,
    truth: Mapping[int, Tensor] | None = None,
    journal: Journal = NO_JOURNAL,
) -> tuple[Teacher, dict[int, Prediction]]:
    """The teacher, and training videos' phases from a fold that never saw their labels.

    The first view is the main CNN's. Each other belongs to a fold, and comes from a CNN that was
    fine-tuned without that fold's videos. With no folds, no phases are returned.
    `truth` holds the labels that guesses may be judged by, if not all, by the video's index.
    Every fold learns from the videos that it lacks.
    """
    judged = {i: each.labels for i, each in enumerate(views[0].train)} if truth is None else truth

    def train(view: Videos, indices: Sequence[int], loop: Journal) -> Teacher:
        examples = [view.train[i] for i in indices]
        model = train_temporal("cnn-bilstm-crf", examples, view.val, phases, settings, seed, loop)
        assert isinstance(model, Teacher)
        videos = sample_weights(each.labels for each in examples).sum()
        model.calibration[0] = videos / (videos + HALF_SURE)
        return model

    everything = range(len(views[0].train))
    teacher = train(views[0], everything, journal)
    teacher.familiarity.fit((each.features() for each in views[0].train), len(everything))
    splits = folds(everything, len(views) - 1, sorted(judged))
    raw: dict[int, Prediction] = {}
    for fold, (view, (kept, held)) in enumerate(zip(views[1:], splits, strict=True), 1):
        model = train(view, kept, journal / f"fold{fold}")
        raw |= {i: model.label(view.train[i].features()) for i in held}

    def fit(indices: Sequence[int]) -> Tensor:
        return _fit_calibration([(raw[i], judged[i]) for i in indices if i in judged])

    unseen = {}
    for kept, held in splits:
        calibration = fit(kept)
        for i in held:
            confidence = calibrate(torch.from_numpy(raw[i].confidence), calibration)
            unseen[i] = Prediction(raw[i].phases, confidence.numpy())
    if raw:
        slope, intercept = fit(everything).tolist()
        teacher.calibration[0] *= slope
        teacher.calibration[1] = intercept
    return teacher, dict(sorted(unseen.items()))


def _fit_calibration(videos: Sequence[tuple[Prediction, Tensor]]) -> Tensor:
    """Platt scaling, in which each video weighs the same."""
    known = [
        (
            torch.from_numpy(confidence)[labels >= 0],
            (torch.from_numpy(phases) == labels)[labels >= 0],
        )
        for (phases, confidence), labels in videos
        if labels.max() >= 0
    ]
    # The slope is fitted as a logarithm: below zero it would rank the doubtful above the sure.
    free = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    search = torch.optim.LBFGS([free], max_iter=50, line_search_fn="strong_wolfe")

    def calibration() -> Tensor:
        return torch.stack([free[0].exp(), free[1]])

    def loss() -> Tensor:
        search.zero_grad()
        total = CAUTION * free.square().sum()
        for confidence, right in known:
            total = total + F.binary_cross_entropy(
                calibrate(confidence, calibration()), right.double()
            )
        total.backward()
        return total

    search.step(loss)
    return calibration().detach()
