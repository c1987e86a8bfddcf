"""The ridge probe on which the recurrent models build: a frame classifier with priors.

Patients, light and towers differ more than phases do, and most of that is a constant offset, so
features are centred by video. Neighbouring samples repeat each other, so a score is weighed by the
share of a typical phase that a sample covers, which holds at any sampling rate.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from surgphase.models.priors import TransitionPrior

# Within a video, a direction with this many times a feature's usual variance is damped by half.
WHITENING = 4.0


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

    def whole(self, features: Tensor) -> Tensor:
        """Centre a whole video [T, features], and damp the directions in which it varies most."""
        x = self.standardise(features)
        x = x - x.mean(0)
        # The two Gram matrices share their eigenvalues, so the smaller one is decomposed.
        short = x if len(x) < x.shape[1] else x.T
        variances, axes = torch.linalg.eigh(short @ short.T / len(x))
        damping = (1 + variances.clamp(min=0) / WHITENING).rsqrt()
        damped: Tensor = axes @ (damping[:, None] * (axes.T @ short))
        return damped if short is x else damped.T


class Emissions(NamedTuple):
    inputs: Tensor  # [T, width]: what the recurrent layer reads
    logits: Tensor  # [T, phases]: what it adds to


class RidgeProbe(nn.Module):
    """Fitted in closed form, by `training.linear_path`."""

    weight: Tensor  # [features, phases]
    bias: Tensor  # [phases]
    expected: Tensor  # [phases, phases]: each phase's mean scores
    taught: Tensor  # [phases], bool: whether the phase had an example
    plain: Tensor  # []: the misfit below which pictures plainly look like a phase

    def __init__(self, features: int, phases: int) -> None:
        super().__init__()
        self.width = 2 * phases
        self.centring = Centring(features, phases)
        self.prior = TransitionPrior(phases)
        self.register_buffer("weight", torch.zeros(features, phases))
        self.register_buffer("bias", torch.zeros(phases))
        self.register_buffer("expected", torch.eye(phases))
        self.register_buffer("plain", torch.ones(()))
        self.register_buffer("taught", torch.ones(phases, dtype=torch.bool))

    def centre(self, features: Tensor) -> Tensor:
        """A whole video's features [T, features], as the classifier takes them."""
        raise NotImplementedError

    def forward(self, features: Tensor) -> Emissions:
        """The evidence in a whole video."""
        raise NotImplementedError

    def nearest_mean(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Scores [T, phases] without centring, and each sample's misfit [T, 1] to the best phase.

        Centring hides the phase of a recording that has shown only one. So where the pictures
        look plainly like the phases that were taught, both probes take them at face value.
        """
        looks = self.centring.looks @ self.weight
        gaps = (self.centring.standardise(features) @ self.weight)[:, None] - looks
        distances = gaps.square().sum(-1) / (looks.var(0, correction=0).sum() + 1e-9)
        scores = (distances.mean(1, keepdim=True) - distances) / 4
        return scores, distances[:, self.taught].amin(1, keepdim=True)

    def weigh(self, scores: Tensor) -> Tensor:
        """Log-likelihoods, from scores on the scale of one-hot targets."""
        return scores * (PHASE_WEIGHT / self.prior.typical).clamp(max=12)

    def only_taught(self, logits: Tensor) -> Tensor:
        return logits.masked_fill(~self.taught, -torch.inf).log_softmax(-1).clamp(min=-50)


def below(value: Tensor, limit: Tensor | float) -> Tensor:
    """A smooth step, from 1 well below the limit to 0 well above it."""
    return 1 / (1 + (value / limit) ** 6)
