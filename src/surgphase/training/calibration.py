"""Making confidence mean the chance of being right."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from surgphase.models.temporal import Prediction

# A few videos make a noisy correction, so it is pulled towards none with this weight.
CAUTION = 0.3


def fit_calibration(videos: Sequence[tuple[Prediction, Tensor]]) -> Tensor:
    """Platt scaling from predictions and their labels [T]. Each video weighs the same."""
    known = []
    for (phases, confidence), labels in videos:
        if (said := labels.numpy() >= 0).any():
            logits = torch.from_numpy(confidence[said]).logit(1e-4).numpy()
            known.append((logits, np.where(phases == labels.numpy(), -1, 1)[said]))

    # The slope is fitted as a logarithm: below zero it would rank the doubtful above the sure.
    def loss(free: Sequence[float]) -> float:
        slope, intercept = np.exp(free[0]), free[1]
        misfits = (np.logaddexp(0, sign * (slope * x + intercept)).mean() for x, sign in known)
        return float(sum(misfits) + CAUTION * np.square(free).sum())

    slope, intercept = minimize(loss, [0.0, 0.0]).x
    return torch.tensor([np.exp(slope), intercept], dtype=torch.float32)


def correct(calibration: Tensor, correction: Tensor) -> None:
    """In place, so that it gives what `correction` would make of its confidence."""
    slope, intercept = correction.tolist()
    calibration *= slope
    calibration[1] += intercept
