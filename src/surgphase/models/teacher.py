"""The teacher: a biLSTM-CRF that sees a whole video, beside a semi-Markov model's posterior."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F
lazy from sklearn.decomposition import PCA

from surgphase.models.bilstm_crf import BiLSTMCRF
from surgphase.models.crf.recursions import Ints
from surgphase.models.familiarity import Familiarity
from surgphase.models.labels import allowed
from surgphase.models.priors import TransitionPrior
from surgphase.models.semi_markov import Hyperparameters, Observations, Posterior, SemiMarkovModel
from surgphase.models.temporal import Kind, Prediction, TemporalModel

# A recording starts late if no phase of its first quarter opens this share of operations, and ends
# early likewise.
RARE_END = 0.05
ROWS = 64  # Of each operation, for the principal components


class Labelling(NamedTuple):
    """A `Prediction`, and what there is to say against it."""

    phases: NDArray[np.int64]
    confidence: NDArray[np.float64]
    marginals: NDArray[np.float32]  # [T, phases + 1], not calibrated. The last is no operation.
    outside: NDArray[np.bool_]  # [T]: whether the picture does not show the operative field
    outlying: NDArray[np.bool_]  # [T]: whether it does, and is unlike the annotated ones
    operations: NDArray[np.int64]  # [n, 4]: first sample, stop, starts late, ends early


class Teacher(TemporalModel):
    """Without `priors` it is the paper's network alone, which gives all time a phase."""

    components: Tensor  # [features, phases]: the directions that vary most within operations
    network_weight: Tensor  # []: from 0 to 1. The semi-Markov model has the rest.

    def __init__(
        self,
        kind: Kind,
        features: int,
        phases: int,
        hidden: int,
        dropout: float,
        priors: bool,
        **hyperparameters: Any,
    ) -> None:
        super().__init__(features, phases)
        self.hyperparameters = Hyperparameters(**hyperparameters)
        self.arguments = {"kind": kind, "features": features, "phases": phases, "hidden": hidden}
        self.arguments |= {"dropout": dropout, "priors": priors} | asdict(self.hyperparameters)
        self.familiarity = Familiarity(features)
        self.semi_markov = (
            SemiMarkovModel(features, phases, self.hyperparameters) if priors else None
        )
        self.network = BiLSTMCRF(kind, 2 * phases if priors else features, phases, hidden, dropout)
        self.register_buffer("components", torch.zeros(features, phases))
        self.register_buffer("network_weight", torch.tensor(0.0 if priors else 1.0))

    @property
    def prior(self) -> TransitionPrior | None:
        return self.semi_markov.prior if self.semi_markov else None

    @torch.no_grad()
    def observe(self, features: Tensor) -> Observations:
        """Keep the result to label a video again: it remembers the slow steps."""
        return Observations(features, self.outside, self.hyperparameters.shrinkage)

    def label(self, features: Tensor, known: Tensor | None = None) -> Prediction:
        return Prediction(*self.decode(self.observe(features), known)[:2])

    @torch.inference_mode()
    def decode(
        self, video: Observations, known: Tensor | None = None, own: Tensor | float = 0.0
    ) -> Labelling:
        """As `label`, with grounds for doubt. `own` is its share from self-training, if any."""
        known = torch.full((len(video.features),), -1) if known is None else known
        posterior = self.posterior(video, known, own)
        emissions = (posterior.phases + self.hyperparameters.floor).log()
        for each in posterior.operations:
            said = self.network(self.inputs(video, posterior, each)).cpu()
            emissions[each] = self._pooled(posterior.phases[each], said)
        # Of the unseen phases, only the known ones are possible.
        mask = allowed(known, self.phases, posterior.phases.sum(0) > 0)
        phases, marginals = self.network.decode(emissions.where(mask, -torch.inf))
        idle = posterior.idle.masked_fill(known == self.phases, 1)
        states, confidence = self.prediction(phases, marginals[range(len(known)), phases], idle)
        marginals = torch.cat([marginals * (1 - idle[:, None]), idle[:, None]], 1)
        if video.outlying is None:
            far = self.familiarity.distance(video.features) > 1
            video.outlying = far.numpy(force=True) & ~video.outside
        return Labelling(
            *(states, confidence, marginals.numpy(), video.outside, video.outlying),
            self._operations(states, [each[0] for each in posterior.operations[1:]]),
        )

    def posterior(self, video: Observations, known: Tensor, own: Tensor | float = 0.0) -> Posterior:
        """The semi-Markov model's, or one that says nothing."""
        if self.semi_markov:
            return self.semi_markov.predict_proba(video, known, own)
        even = torch.full((len(known), self.phases), 1 / self.phases)
        return Posterior(even, torch.zeros(len(known)), even, [np.arange(len(known))])

    def inputs(self, video: Observations, posterior: Posterior, operation: Ints) -> Tensor:
        """The network's. With a semi-Markov model they are few, so that few videos can teach it."""
        if not self.semi_markov:
            return video.features
        projected = video.features[operation] @ self.components.cpu()
        return torch.cat([posterior.emissions[operation] / 4, projected - projected.mean(0)], 1)

    def fit_inputs(self, operations: Sequence[Tensor], weight: float) -> None:
        """From each operation's inside views, for a network that is to have this `weight`."""
        rows = torch.cat([(x - x.mean(0))[:: len(x) // ROWS + 1] for x in operations]).numpy()
        pca = PCA(min(self.phases, *rows.shape), svd_solver="randomized", random_state=0).fit(rows)
        axes = torch.tensor(pca.components_.T / np.sqrt(pca.explained_variance_ + rows.var()))
        self.components.copy_(F.pad(axes, (0, self.phases - axes.shape[1])))
        self.network_weight.fill_(weight)

    @torch.inference_mode()
    def unfamiliar(self, video: Observations) -> str:
        """How a whole video is unlike the annotated ones, in plain words. Empty if it is not."""
        return self.familiarity.forward(video.features, torch.from_numpy(video.outside))

    def _pooled(self, posterior: Tensor, emissions: Tensor) -> Tensor:
        """The network's emissions [T, phases], averaged with the semi-Markov model's posterior.

        The network knows only operations like those that it learnt from. On others it contradicts
        the semi-Markov model widely, and so loses its weight.
        """
        if not self.semi_markov:
            return emissions
        h, agreed = self.hyperparameters, posterior.argmax(1) == emissions.argmax(1)
        weight = self.network_weight.cpu() * agreed.float().mean() ** h.distrust
        return (posterior + h.floor).log().lerp((emissions.softmax(1) + h.floor).log(), weight)

    def _operations(self, states: NDArray[np.int64], restarts: list[int]) -> NDArray[np.int64]:
        # A restart is placed only to a block, so it moves to the nearest change of state.
        changes = np.flatnonzero(np.diff(states)) + 1
        starts = {changes[abs(changes - each).argmin()] for each in restarts if len(changes)}
        rows = []
        for start, stop in pairwise([0, *sorted(starts), len(states)]):
            if len(active := start + np.flatnonzero(states[start:stop] < self.phases)):
                late = early = False
                if prior := self.prior:
                    near = len(active) // 4 + 1
                    late = bool(prior.first.cpu()[states[active[:near]]].max() < RARE_END)
                    early = bool(prior.ending.cpu()[states[active[-near:]]].max() < RARE_END)
                rows.append([active[0], active[-1] + 1, late, early])
        return np.array(rows, np.int64).reshape(-1, 4)
