"""What Yu et al.'s models M1 to M5 share above the CNN: a probe, an LSTM and a CRF."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from surgphase.models.crf.layer import CRF
from surgphase.models.probe import Emissions, RidgeProbe

Kind = Literal["cnn", "cnn-crf", "cnn-lstm", "cnn-bilstm", "cnn-bilstm-crf"]
Memory = tuple[Tensor, Tensor] | None

# Confidence comes from the marginals of emissions scaled by this. At full strength they are
# nearly all 0 or 1, and no longer tell a doubtful stretch from a safe one.
SOFTENING = 1 / 3


class Prediction(NamedTuple):
    phases: NDArray[np.int64]  # [T]
    confidence: NDArray[np.float64]  # [T], from 0 to 1


def calibrate(confidence: Tensor, calibration: Tensor) -> Tensor:
    """Correct the logit of `confidence` by a slope and an intercept."""
    return torch.sigmoid(calibration[0] * confidence.double().logit(1e-4) + calibration[1])


def emissions_of(features: Tensor, probe: RidgeProbe | None, phases: int) -> Emissions:
    """The probe's evidence. With no probe, the features themselves and nothing to add to."""
    if probe is None:
        return Emissions(features, features.new_zeros(len(features), phases))
    return probe.forward(features)


class TemporalModel(nn.Module):
    """From one video's features to its phases. Labels are [T], and negative where unknown.

    With `priors`, the recurrent layer reads a ridge probe's scores and adds to its logits,
    starting as a no-op. Without, it reads the features and starts at random, as in the paper.
    """

    causal: bool
    Probe: type[RidgeProbe]
    calibration: Tensor  # [2]: see `calibrate`

    def __init__(
        self, kind: Kind, features: int, phases: int, hidden: int, dropout: float, priors: bool
    ) -> None:
        super().__init__()
        self.arguments = {
            "kind": kind,
            "features": features,
            "phases": phases,
            "hidden": hidden,
            "dropout": dropout,
            "priors": priors,
        }
        self.phases = phases
        self.probe = self.Probe(features, phases) if priors and kind != "cnn" else None
        width = features if self.probe is None else self.probe.width
        self.dropout = nn.Dropout(dropout)
        self.lstm = None
        if "lstm" in kind:
            self.lstm = nn.LSTM(width, hidden, bidirectional=not self.causal)
            width = hidden if self.causal else 2 * hidden
        self.head = nn.Linear(width, phases)
        if self.probe is not None:
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)
        self.crf = CRF(phases, batch_first=True) if kind.endswith("crf") else None
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    def emissions(self, features: Tensor) -> Emissions:
        """The part that gradients do not train, for a whole video [T, features]."""
        return emissions_of(features.to(self.calibration), self.probe, self.phases)

    def forward(self, emissions: Emissions, memory: Memory = None) -> tuple[Tensor, Memory]:
        """Logits [T, phases], and the LSTM's state after them."""
        x = emissions.inputs
        if self.lstm is not None:
            x, memory = self.lstm(x, memory)
        return emissions.logits + self.head(self.dropout(x)), memory

    def loss(self, emissions: Emissions, labels: Tensor, restraint: float = 0.0) -> Tensor:
        """The negative log-likelihood of the known labels, per known label.

        `restraint` weighs the mean square of what the recurrent layer adds.
        """
        logits, _ = self(emissions)
        if self.crf is None:
            misfit = F.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
        else:
            misfit = -self.crf.partial_log_likelihood(logits[None], self._allowed(labels)[None])
        known = (labels >= 0).sum().clamp(min=1)
        return misfit / known + restraint * F.mse_loss(logits, emissions.logits)

    @torch.inference_mode()
    def label(self, features: Tensor, known: Tensor | None = None) -> Prediction:
        """The phases of a whole video, by Viterbi if there is a CRF, agreeing with `known`."""
        return self.decide(self(self.emissions(features))[0], known)

    def decide(self, logits: Tensor, known: Tensor | None = None) -> Prediction:
        return self._prediction(*self._believe(logits, known))

    def _believe(self, logits: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor]:
        """The phases [T], and the probability of each phase [T, phases]."""
        if known is not None:
            logits = logits.masked_fill(~self._allowed(known.to(logits.device)), -torch.inf)
        if self.crf is None:
            return logits.argmax(-1), logits.softmax(-1)
        phases = torch.tensor(self.crf.decode(logits[None])[0], device=logits.device)
        return phases, self.crf.marginals(logits[None] * (1 if self.probe is None else SOFTENING))[
            0
        ]

    def _prediction(self, phases: Tensor, belief: Tensor) -> Prediction:
        confidence = calibrate(belief.gather(1, phases[:, None])[:, 0], self.calibration)
        return Prediction(phases.numpy(force=True), confidence.numpy(force=True))

    def _allowed(self, labels: Tensor) -> Tensor:
        phases = torch.arange(self.phases, device=labels.device)
        return (labels[:, None] == phases) | (labels[:, None] < 0)
