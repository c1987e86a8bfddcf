"""Making confidence mean the chance of being right."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from surgphase.models.temporal import Prediction

# A few videos make a noisy correction. So this many more are imagined, which are as right as they
# are confident at each of these levels.
IMAGINED, LEVELS = 4.0, np.array([0.7, 0.95])


def fit_calibration(videos: Sequence[tuple[Prediction, Tensor]]) -> tuple[float, float]:
    """Platt scaling's slope and intercept, from predictions and labels [T]. Videos weigh alike."""
    right = np.repeat([True, False], len(LEVELS))
    parts = [(np.tile(LEVELS, 2), right, IMAGINED / len(LEVELS) * np.r_[LEVELS, 1 - LEVELS])]
    for (phases, confidence), labels in videos:
        if (said := labels.numpy() >= 0).any():
            weights = np.full(said.sum(), 1 / said.sum())
            parts.append(
                (confidence[said], (torch.tensor(phases) == labels).numpy()[said], weights)
            )
    confidence, right, weights = map(np.concatenate, zip(*parts, strict=True))
    logits = logit(confidence.clip(1e-4, 1 - 1e-4))[:, None]
    model = LogisticRegression(alpha=1e-6, tol=1e-8).fit(logits, right, weights)
    # A slope below zero would rank the doubtful above the sure.
    return max(float(model.coef_[0, 0]), 0.05), float(model.intercept_[0])
