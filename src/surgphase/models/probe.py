"""The linear probe on which the recurrent models build: a frame classifier with priors.

Neighbouring samples repeat each other, so a score is weighed by the share of a typical phase that a
sample covers. That holds at any sampling rate, for short procedures as for long ones.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from surgphase.models.priors import TransitionPrior

PHASE_WEIGHT = 120.0  # A typical phase counts as this many scores.


def floored_scale(variance: Tensor) -> Tensor:
    """Standard deviations, with a floor so that a nearly constant feature cannot dominate."""
    return (variance + 0.01 * variance.mean() + 1e-12).sqrt()


class Centring(nn.Module):
    mean: Tensor  # [features]: of the training videos' means
    scale: Tensor  # [features]: the standard deviation within a training video
    looks: Tensor  # [phases, features]: each phase's mean, standardised

    def __init__(self, features: int, phases: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("looks", torch.zeros(phases, features))

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale


class Emissions(NamedTuple):
    inputs: Tensor  # [T, width]: what the recurrent layer reads
    logits: Tensor  # [T, phases]: what it adds to, given that an operation is going on
    idle: Tensor  # [T]: the probability that none is


class RidgeProbe(nn.Module):
    """Fitted in closed form, by `training.probe`."""

    weight: Tensor  # [features, phases]
    bias: Tensor  # [phases]
    taught: Tensor  # [phases], bool: whether the phase had an example
    plain: Tensor  # []: the misfit below which pictures plainly look like a phase

    def __init__(self, features: int, phases: int) -> None:
        super().__init__()
        self.width = 2 * phases
        self.centring = Centring(features, phases)
        self.prior = TransitionPrior(phases)
        self.register_buffer("weight", torch.zeros(features, phases))
        self.register_buffer("bias", torch.zeros(phases))
        self.register_buffer("plain", torch.ones(()))
        self.register_buffer("taught", torch.ones(phases, dtype=torch.bool))

    def centre(self, features: Tensor) -> Tensor:
        """A video's inside views [T, features], as the ridge regression takes them."""
        return self.centring.standardise(features)

    def forward(self, features: Tensor, outside: Tensor) -> Emissions:
        """For a whole video, given each picture's log-odds [T] of being an outside view."""
        raise NotImplementedError

    def nearest_mean(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Nearest-class-mean scores [T, phases], and each sample's misfit [T, 1] to the best phase.

        Centring hides the phase of a recording that has shown only one. So where the pictures
        look plainly like the phases that were taught, both probes read them without it.
        """
        looks = self.centring.looks @ self.weight
        projected = self.centring.standardise(features) @ self.weight
        distances = (projected[:, None] - looks).square().sum(-1)
        distances = distances / (looks.var(0, correction=0).sum() + 1e-9)
        scores = (distances.mean(1, keepdim=True) - distances) / 4
        return scores, distances.masked_fill(~self.taught, torch.inf).amin(1, keepdim=True)

    def weigh(self, scores: Tensor) -> Tensor:
        """Log-likelihoods, from scores on the scale of one-hot targets."""
        return scores * (PHASE_WEIGHT / self.prior.typical).clamp(max=12)

    def only_taught(self, logits: Tensor) -> Tensor:
        return logits.masked_fill(~self.taught, -torch.inf).log_softmax(-1).clamp(min=-50)


def below(value: Tensor, limit: Tensor | float) -> Tensor:
    """A smooth step, from 1 well below the limit to 0 well above it."""
    return 1 / (1 + (value / limit) ** 6)
