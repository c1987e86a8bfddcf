"""What every model above the CNN has: from one video's features to its phases."""

from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from surgphase.models.outside import OutsideDetector

Kind = Literal["cnn", "cnn-crf", "cnn-lstm", "cnn-bilstm", "cnn-bilstm-crf"]  # Yu et al.'s M1 to M5


class Prediction(NamedTuple):
    phases: NDArray[np.int64]  # [T]: a phase's index, or their number for no operation
    confidence: NDArray[np.float64]  # [T], from 0 to 1

    def then(self, later: Prediction) -> Prediction:
        return Prediction(
            np.r_[self.phases, later.phases], np.r_[self.confidence, later.confidence]
        )


def calibrated(confidence: Tensor, slope: float, intercept: float) -> Tensor:
    """Platt scaling of its logit."""
    return torch.sigmoid(slope * confidence.double().logit(1e-4) + intercept)


class TemporalModel(nn.Module):
    arguments: dict[str, Any]  # The constructor's, which are saved with the weights
    calibration: Tensor  # [2]: the slope and the intercept

    def __init__(self, features: int, phases: int) -> None:
        super().__init__()
        self.features, self.phases = features, phases
        self.outside = OutsideDetector(features)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    def label(self, features: Tensor, known: Tensor | None = None) -> Prediction:
        """The phases of a whole video [T, features], agreeing with the labels `known` [T]."""
        raise NotImplementedError

    def calibrate(self, slope: float, intercept: float = 0.0) -> None:
        """From now on, give what this Platt scaling makes of the present confidence."""
        self.calibration *= slope
        self.calibration[1] += intercept

    def prediction(self, phases: Tensor, confidence: Tensor, idle: Tensor) -> Prediction:
        """From the phases [T] given an operation, their probability, and that of none."""
        confidence = calibrated(confidence, *self.calibration.tolist()) * (1 - idle)
        states = phases.masked_fill(idle > 0.5, self.phases)
        confidence = confidence.where(idle <= 0.5, idle)
        return Prediction(states.numpy(force=True), confidence.numpy(force=True))
