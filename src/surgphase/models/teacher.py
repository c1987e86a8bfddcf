"""The teacher: a biLSTM-CRF that sees a whole video, above a probe that adapts to it."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from surgphase.models.crf.layer import CRF
from surgphase.models.familiarity import Familiarity
from surgphase.models.probe import Emissions, RidgeProbe, below
from surgphase.models.temporal import Kind, TemporalModel

FIRST_WEIGHT = 12.0  # The same in an offline first guess, whose scores have unit size.
COMMONNESS = 0.25  # The weight of a phase's share of the time in a first guess.
ROUNDS = 2  # Of adapting to a video.
TEMPERING = 0.5  # Of the adapted evidence, which was fitted to the video that it judges.
# The rest are in typical phase lengths.
SHORT = 3.0  # A recording shorter than this shows too few phases to be centred.
ECHO = 0.2  # How long a classifier's error lasts.
MEMORY = 6.0  # How much of a video it takes to move a phase's expected scores halfway.


class OfflineProbe(RidgeProbe):
    """Sees the whole video, and adapts to it. Its logits are emissions for a CRF."""

    def centre(self, features: Tensor) -> Tensor:
        return self.centring.whole(features)

    def forward(self, features: Tensor) -> Emissions:
        scores = self.centre(features) @ self.weight
        scores = scores / scores.square().mean().sqrt().clamp(min=1e-6)
        with torch.random.fork_rng([]):
            crf = self.prior.start(CRF(len(self.bias), batch_first=True).to(scores.device))
        weight = (FIRST_WEIGHT / self.prior.typical).clamp(max=2)
        logits = self.only_taught(weight * (scores + COMMONNESS * self.prior.share.log()))
        for _ in range(ROUNDS):
            logits = self.only_taught(self._adapt(scores, crf.marginals(logits[None])[0]))
        nearest_mean, misfit = self.nearest_mean(features)
        short = below(len(features) / self.prior.typical, SHORT)
        trust = 1 - (1 - below(misfit.mean(), self.plain)) * (1 - short)
        logits = self.only_taught(logits.lerp(self.weigh(nearest_mean), trust))
        return Emissions(torch.cat([scores, crf.marginals(logits[None])[0]], 1), logits)

    def _adapt(self, scores: Tensor, belief: Tensor) -> Tensor:
        """Refit a Gaussian for each phase to this video's scores, given a belief [T, phases].

        A new video's scores are weaker than the training videos', by a factor that the belief
        shows. What is left over is noise, whose size sets the strength of the evidence.
        """
        typical = float(self.prior.typical)
        fitted = belief @ self.expected
        centre = fitted.mean(0)
        fitted -= centre
        slope = ((fitted * scores).sum() + typical) / (fitted.square().sum() + typical)
        means = scores.mean(0) + slope.clamp(min=0.05) * (self.expected - centre)
        memory = MEMORY * typical
        means = (belief.T @ scores + memory * means) / (belief.sum(0) + memory)[:, None]

        echo = min(max(round(ECHO * typical), 1), len(scores))
        lasting = F.avg_pool1d((scores - belief @ means).T, echo, stride=1)
        noise = echo * lasting @ lasting.T / lasting.shape[1]
        identity = torch.eye(len(noise), device=noise.device)
        noise += (0.1 * noise.diagonal().mean() + typical / len(scores) + 0.01) * identity
        discriminants = torch.linalg.solve(noise, means.T)
        logits: Tensor = scores @ discriminants - (means * discriminants.T).sum(1) / 2
        return TEMPERING * logits


class Posterior(NamedTuple):
    """A `Prediction`, and what there is to say against it."""

    phases: NDArray[np.int64]
    confidence: NDArray[np.float64]
    rivals: NDArray[np.int64]  # [T]: the likeliest other phase
    outlying: NDArray[np.bool_]  # [T]: whether the picture is unlike the annotated ones


class Teacher(TemporalModel):
    """The CNN-biLSTM-CRF, or one of its ablations that still needs the whole video."""

    causal, Probe = False, OfflineProbe

    def __init__(
        self, kind: Kind, features: int, phases: int, hidden: int, dropout: float, priors: bool
    ) -> None:
        super().__init__(kind, features, phases, hidden, dropout, priors)
        self.familiarity = Familiarity(features)

    @torch.inference_mode()
    def posterior(self, features: Tensor, known: Tensor | None = None) -> Posterior:
        """As `label`, with the grounds for doubt."""
        phases, belief = self._believe(self(self.emissions(features))[0], known)
        rivals = belief.scatter(1, phases[:, None], -1).argmax(1)
        outlying = self.familiarity.distance(features) > 1
        prediction = self._prediction(phases, belief)
        return Posterior(*prediction, rivals.numpy(force=True), outlying.numpy(force=True))

    @torch.inference_mode()
    def unfamiliar(self, features: Tensor) -> str:
        """How a whole video is unlike the annotated ones, in plain words. Empty if it is not."""
        return self.familiarity.forward(features)
