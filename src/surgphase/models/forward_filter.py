"""What the live models build on: a ridge classifier, and a forward filter over its scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from surgphase.models.crf.recursions import Floats
from surgphase.models.priors import IDLE, INSIDE, WITHDRAWN, PriorHyperparameters, TransitionPrior
from surgphase.models.runtime import compiled


@dataclass(frozen=True)
class Filtering(PriorHyperparameters):
    weight: float = 120.0  # A typical phase counts as this many scores.
    inertia: float = 0.4  # What the training videos' mean weighs in a running mean, in phases
    states: int = 3  # The filter passes through these in a phase, so very short ones are unlikely.
    hysteresis: float = 4.0  # Another phase is reported once it is this many times as likely.
    abandoned: float = 0.3  # The probability that a long pause ends an unfinished operation
    idle: float = 1.0  # 0 if every moment belongs to one operation


class Emissions(NamedTuple):
    inputs: Tensor  # [T, width]: what the recurrent layer reads
    logits: Tensor  # [T, phases]: what it adds to, given that an operation is going on
    idle: Tensor  # [T]: the probability that none is


class CausalProbe(nn.Module):
    """The classifier and the prior. `training.student` fits them in closed form."""

    mean: Tensor  # [features]: of the training videos' means
    scale: Tensor  # [features]: the standard deviation within a training video
    class_means: Tensor  # [phases, features], standardised
    weight: Tensor  # [features, phases]
    bias: Tensor  # [phases]
    seen: Tensor  # [phases], bool: whether the phase had an example
    near: Tensor  # []: nearer than this to a class mean, pictures are read without centring

    def __init__(self, features: int, phases: int, filtering: Filtering) -> None:
        super().__init__()
        self.filtering, self.prior = filtering, TransitionPrior(phases, filtering)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("class_means", torch.zeros(phases, features))
        self.register_buffer("weight", torch.zeros(features, phases))
        self.register_buffer("bias", torch.zeros(phases))
        self.register_buffer("seen", torch.ones(phases, dtype=torch.bool))
        self.register_buffer("near", torch.ones(()))

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def centre(self, features: Tensor) -> Tensor:
        """Less the appearance of the recording so far, as the filter takes it out of the scores."""
        x = self.standardise(features)
        counts = self.filtering.inertia * self.prior.typical + torch.arange(1, len(x) + 1).to(x)
        return x - x.cumsum(0) / counts[:, None]

    def forward(self, features: Tensor) -> Tensor:
        """[T, 2 * phases + 1]: the ridge's scores, the nearest-class-mean scores, that distance."""
        scores, means = self.standardise(features) @ self.weight, self.class_means @ self.weight
        distances = (scores[:, None] - means).square().sum(-1)
        distances = distances / (means.var(0, correction=0).sum() + 1e-9)
        least = distances.masked_fill(~self.seen, torch.inf).amin(1, keepdim=True)
        return torch.cat([scores, (distances.mean(1, keepdim=True) - distances) / 4, least], 1)

    def transitions(self) -> Tensor:
        """Between the filter's states, from one sample to the next: [states, states]."""
        h, prior, n = self.filtering, self.prior, self.filtering.states
        leave = (n / prior.length).clamp(max=0.7).repeat_interleave(n)
        following = prior.following + h.idle * h.unseen * prior.ending.outer(prior.first)
        moves = torch.diag(leave[:-1], 1)
        moves[n - 1 :: n] = 0
        moves[n - 1 :: n, ::n] = leave[::n, None] * following
        return moves + torch.diag(1 - leave)


class _Chain(NamedTuple):
    transitions: Floats  # [states, states]
    start: Floats  # [states]
    ending: Floats  # [states]: the probability that an operation has no phase left to go
    bias: Floats  # [phases]
    possible: Floats  # [phases]
    presence: Floats  # [3, 3]: between no operation, inside views and withdrawals
    weight: float  # Of a sample's scores
    near: float
    inertia: float  # In samples
    abandoned: float


class ForwardFilter:
    """The probability of each phase and of no operation, given a recording's samples so far."""

    def __init__(self, probe: CausalProbe) -> None:
        h, prior, self._probe = probe.filtering, probe.prior, probe
        start = (h.cut * prior.share / h.states).repeat_interleave(h.states)
        start[:: h.states] += prior.first
        ending, typical = prior.ending.repeat_interleave(h.states), float(prior.typical)
        presence = np.exp(prior.presence_transitions(h.starting))
        presence[:, IDLE] *= h.idle
        tables = probe.transitions(), start / start.sum(), ending, probe.bias, probe.seen
        numbers = min(h.weight / typical, 12.0), float(probe.near), h.inertia * typical, h.abandoned
        self._chain = _Chain._make([*map(_array, tables), presence, *numbers])
        present = np.array([h.idle, 1, 0]) / (h.idle + 1)
        self._state = self._chain.start.copy(), present, np.zeros(2 * len(probe.bias) + 2)

    def push(self, features: Tensor, outside: Tensor) -> Emissions:
        """From the next samples [T, features], and their log-odds [T] of being outside views."""
        rows = torch.cat([self._probe(features), (outside < 0)[:, None]], 1)
        return self._advance(_array(rows), np.exp(self._probe.prior.presence_emissions(outside)))

    def skip(self, samples: int) -> Emissions:
        """Let samples pass unseen: the order of phases alone moves the filter."""
        return self._advance(np.zeros((samples, len(self._state[-1]))), np.ones((samples, 3)))

    def _advance(self, rows: Floats, views: Floats) -> Emissions:
        found = _filter(self._chain, rows, views, *self._state)
        scores, posterior, idle = (torch.from_numpy(each).to(self._probe.bias) for each in found)
        return Emissions(torch.cat([4 * scores, posterior], 1), (posterior + 1e-4).log(), idle)


def _array(tensor: Tensor) -> Floats:
    return tensor.double().numpy(force=True)


@compiled()
def _filter(
    chain: _Chain, rows: Floats, views: Floats, posterior: Floats, presence: Floats, sums: Floats
) -> tuple[Floats, Floats, Floats]:
    """Scores and probabilities [T, phases], and no operation's [T]. Updates the last three.

    A row is the probe's, and then 1 for an inside view. `sums` are those of the operation's rows.
    """
    steps, phases = len(rows), len(chain.bias)
    scores, probabilities = np.zeros((steps, phases)), np.zeros((steps, phases))
    idle, moves = np.zeros(steps), chain.presence.copy()
    for t in range(steps):
        # Leaving the body in a last phase is likely to be the end.
        over = (posterior * chain.ending).sum()
        moves[WITHDRAWN, IDLE] = chain.presence[WITHDRAWN, IDLE] ** (1 - 0.75 * over)
        was_idle = presence[IDLE] > 0.5
        presence[:] = (presence.reshape(3, 1) * moves).sum(0) * views[t]
        presence /= presence.sum()
        idle[t] = presence[IDLE]
        if idle[t] > 0.5 and not was_idle:
            over += (1 - over) * chain.abandoned
            posterior += over * (chain.start - posterior)
            sums *= 1 - over

        if rows[t, -1] and presence[INSIDE] > presence[IDLE] / 100:
            sums += rows[t]
            count = sums[-1] + chain.inertia
            centred = rows[t, :phases] - sums[:phases] / count + chain.bias
            nearness = count * chain.near / (sums[-2] + chain.inertia * chain.near)
            # Centring hides a recording's only phase. Less noise makes a difference tell more.
            uncentred = min(max(nearness, 1.0), 4.0) * rows[t, phases:-2]
            scores[t] = centred + (uncentred - centred) / (1 + nearness**-6)
        likelihoods = np.exp(np.maximum(chain.weight * (scores[t] - scores[t].max()), -50.0))
        posterior *= np.repeat(likelihoods * chain.possible, len(posterior) // phases)
        posterior /= posterior.sum()
        probabilities[t] = posterior.reshape(phases, -1).sum(1)
        if idle[t] <= 0.5:
            posterior[:] = (posterior.reshape(-1, 1) * chain.transitions).sum(0)
    return scores, probabilities, idle
