"""What Yu et al.'s models M1 to M5 share above the CNN: a probe, an LSTM and a CRF.

Labels and predictions are a phase's index, or the number of phases for no operation. A label is -1
where it is unknown.
"""

from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from surgphase.models.crf.layer import CRF
from surgphase.models.outside import OutsideDetector
from surgphase.models.probe import Emissions, RidgeProbe
from surgphase.models.runtime import LSTM

Kind = Literal["cnn", "cnn-crf", "cnn-lstm", "cnn-bilstm", "cnn-bilstm-crf"]
Memory = tuple[Tensor, Tensor] | None


class Prediction(NamedTuple):
    phases: NDArray[np.int64]  # [T]
    confidence: NDArray[np.float64]  # [T], from 0 to 1

    def then(self, later: "Prediction") -> "Prediction":
        return Prediction(
            np.r_[self.phases, later.phases], np.r_[self.confidence, later.confidence]
        )


def calibrate(confidence: Tensor, calibration: Tensor) -> Tensor:
    """Correct the logit of `confidence` by a slope and an intercept."""
    return torch.sigmoid(calibration[0] * confidence.double().logit(1e-4) + calibration[1])


def phase_labels(labels: Tensor, phases: int) -> Tensor:
    """With no operation as unknown, for the layers that choose among the phases."""
    return labels.masked_fill(labels == phases, -1)


class PhaseModel(nn.Module):
    """What every model has below its trained layers.

    With a probe, those read its scores and add to its logits, starting as a no-op. Without, they
    read the features and start at random, as in the papers, and all time gets a phase.
    """

    causal: bool
    calibration: Tensor  # [2]: see `calibrate`

    def __init__(self, features: int, phases: int, probe: RidgeProbe | None) -> None:
        super().__init__()
        self.features, self.phases, self.probe = features, phases, probe
        self.outside = OutsideDetector(features)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    def emissions(self, features: Tensor) -> Emissions:
        """The part that gradients do not train, for a whole video [T, features]."""
        features = features.to(self.calibration)
        if self.probe is None:
            zeros = features.new_zeros(len(features), self.phases)
            return Emissions(features, zeros, zeros[:, 0])
        return self.probe.forward(features, self.outside.forward(features))

    def prediction(self, phases: Tensor, confidence: Tensor, idle: Tensor) -> Prediction:
        """From the phases [T] given an operation, their probability, and that of none."""
        confidence = calibrate(confidence, self.calibration) * (1 - idle)
        states = phases.masked_fill(idle > 0.5, self.phases)
        confidence = confidence.where(idle <= 0.5, idle)
        return Prediction(states.numpy(force=True), confidence.numpy(force=True))


class TemporalModel(PhaseModel):
    """From one video's features to its phases."""

    Probe: type[RidgeProbe]

    def __init__(
        self, kind: Kind, features: int, phases: int, hidden: int, dropout: float, priors: bool
    ) -> None:
        probe = self.Probe(features, phases) if priors and kind != "cnn" else None
        super().__init__(features, phases, probe)
        self.arguments = {
            "kind": kind,
            "features": features,
            "phases": phases,
            "hidden": hidden,
            "dropout": dropout,
            "priors": priors,
        }
        width = features if probe is None else probe.width
        self.dropout = nn.Dropout(dropout)
        self.lstm = None
        if "lstm" in kind:
            self.lstm = LSTM(width, hidden, bidirectional=not self.causal)
            width = hidden if self.causal else 2 * hidden
        self.head = nn.Linear(width, phases)
        if probe is not None:
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)
        self.crf = CRF(phases, batch_first=True) if kind.endswith("crf") else None

    def forward(self, emissions: Emissions, memory: Memory = None) -> tuple[Tensor, Memory]:
        """Logits [T, phases], and the LSTM's state after them."""
        x = emissions.inputs
        if self.lstm is not None:
            x, memory = self.lstm(x, memory)
        return emissions.logits + self.head(self.dropout(x)), memory

    def loss(self, emissions: Emissions, labels: Tensor, restraint: float = 0.0) -> Tensor:
        """The negative log-likelihood of the known phases, for each of them.

        `restraint` weighs the mean square of what the recurrent layer adds.
        """
        logits, labels = self(emissions)[0], phase_labels(labels, self.phases)
        if self.crf is None:
            misfit = F.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
        else:
            misfit = -self.crf.partial_log_likelihood(logits[None], self.allowed(labels)[None])
        known = (labels >= 0).sum().clamp(min=1)
        return misfit / known + restraint * F.mse_loss(logits, emissions.logits)

    def label(self, features: Tensor, known: Tensor | None = None) -> Prediction:
        """The phases of a whole video [T, features], agreeing with `known`."""
        raise NotImplementedError

    def allowed(self, labels: Tensor) -> Tensor:
        """bool [T, phases]."""
        labels = phase_labels(labels.to(self.calibration.device), self.phases)[:, None]
        return (labels == torch.arange(self.phases, device=labels.device)) | (labels < 0)
