"""The student: an LSTM that sees only the past, above a probe with a forward filter."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from surgphase.models.crf.recursions import Floats
from surgphase.models.priors import IDLE, INSIDE, WITHDRAWN, PriorHyperparameters, TransitionPrior
from surgphase.models.runtime import LSTM, compiled
from surgphase.models.temporal import Kind, Prediction, TemporalModel

Memory = tuple[Tensor, Tensor] | None

PRIOR = PriorHyperparameters()
CHAIN = 3  # The filter passes through this many states in a phase, so very short ones are unlikely.
ABANDONED = 0.3  # The probability that a long pause ends an operation that had phases left to go.


class Filtering(NamedTuple):
    """How a causal model follows the scores. It is stored with the weights that rely on it."""

    weight: float = 120.0  # A typical phase counts as this many scores.
    inertia: float = 0.4  # What the training videos' mean weighs in a running mean, in phases
    rate: float = 1.0  # How much sooner than on average it expects a change of phase
    cut: float = PRIOR.cut  # The odds that a recording starts in mid-operation
    hysteresis: float = 6.0  # Another phase is reported once it is this many times as likely.
    idle: float = 1.0  # 0 if every moment belongs to one operation


class Emissions(NamedTuple):
    inputs: Tensor  # [T, width]: what the recurrent layer reads
    logits: Tensor  # [T, phases]: what it adds to, given that an operation is going on
    idle: Tensor  # [T]: the probability that none is


class CausalProbe(nn.Module):
    """A ridge classifier with a forward filter. `training.student` fits it in closed form."""

    mean: Tensor  # [features]: of the training videos' means
    scale: Tensor  # [features]: the standard deviation within a training video
    class_means: Tensor  # [phases, features], standardised
    weight: Tensor  # [features, phases]
    bias: Tensor  # [phases]
    seen: Tensor  # [phases], bool: whether the phase had an example
    near: Tensor  # []: nearer than this to a class mean, pictures are read without centring
    filtering: Tensor

    def __init__(self, features: int, phases: int) -> None:
        super().__init__()
        self.width, self.prior = 2 * phases, TransitionPrior(phases, PRIOR)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("class_means", torch.zeros(phases, features))
        self.register_buffer("weight", torch.zeros(features, phases))
        self.register_buffer("bias", torch.zeros(phases))
        self.register_buffer("seen", torch.ones(phases, dtype=torch.bool))
        self.register_buffer("near", torch.ones(()))
        self.register_buffer("filtering", torch.tensor(Filtering()))

    @property
    def settings(self) -> Filtering:
        return Filtering(*self.filtering.tolist())

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def centre(self, features: Tensor) -> Tensor:
        """Less the appearance of the recording so far, as the filter takes it out of the scores."""
        x = self.standardise(features)
        counts = self.settings.inertia * self.prior.typical + torch.arange(1, len(x) + 1).to(x)
        return x - x.cumsum(0) / counts[:, None]

    def nearest_mean(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Nearest-class-mean scores [T, phases], and each sample's distance [T, 1] to that mean."""
        means = self.class_means @ self.weight
        distances = ((self.standardise(features) @ self.weight)[:, None] - means).square().sum(-1)
        distances = distances / (means.var(0, correction=0).sum() + 1e-9)
        scores = (distances.mean(1, keepdim=True) - distances) / 4
        return scores, distances.masked_fill(~self.seen, torch.inf).amin(1, keepdim=True)

    def transitions(self, chain: int, rate: float, restart: float) -> Tensor:
        """From one sample to the next, with `chain` states a phase: [states, states]."""
        prior = self.prior
        leave = (rate * chain / prior.length).clamp(max=0.7).repeat_interleave(chain)
        following = prior.following + restart * prior.ending.outer(prior.first)
        moves = torch.diag(leave[:-1], 1)
        moves[chain - 1 :: chain] = 0
        moves[chain - 1 :: chain, ::chain] = leave[::chain, None] * following
        return moves + torch.diag(1 - leave)

    def forward(self, features: Tensor, outside: Tensor) -> Emissions:
        return ForwardFilter(self).push(features, outside)


class _Chain(NamedTuple):
    transitions: Floats  # [states, states]
    start: Floats  # [states]
    ending: Floats  # [states]: the probability that an operation has no phase left to go
    presence: Floats  # [3, 3]: between no operation, inside views and withdrawals
    bias: Floats  # [phases]
    possible: Floats  # [phases]
    weight: float  # Of a sample's scores
    near: float
    inertia: float  # In samples


class ForwardFilter:
    """The probability of each phase and of no operation, given a recording's samples so far."""

    def __init__(self, probe: CausalProbe) -> None:
        prior, settings, self._probe = probe.prior, probe.settings, probe
        moves = probe.transitions(CHAIN, settings.rate, settings.idle * PRIOR.unseen)
        presence = np.exp(prior.presence_transitions(PRIOR.starting))
        presence[:, IDLE] *= settings.idle
        transitions, first, share, ending, bias, possible = (
            each.double().numpy(force=True)
            for each in (
                *(moves, prior.first, prior.share, prior.ending),
                *(probe.bias, probe.seen),
            )
        )
        start = np.repeat(settings.cut * share / CHAIN, CHAIN)
        start[::CHAIN] += first
        typical = float(prior.typical)
        self._chain = _Chain(
            *(transitions, start / start.sum(), np.repeat(ending, CHAIN)),
            *(presence, bias, possible),
            *(min(settings.weight / typical, 12.0), float(probe.near), settings.inertia * typical),
        )
        self._posterior, self._presence = (
            self._chain.start.copy(),
            np.array([settings.idle, 1, 0]) / (settings.idle + 1),
        )
        self._sums = np.zeros(len(bias) + 2)  # Of the scores, the distance, and the samples

    def push(self, features: Tensor, outside: Tensor) -> Emissions:
        probe = self._probe
        scores = probe.standardise(features) @ probe.weight
        nearest, distance = probe.nearest_mean(features)
        rows = torch.cat([scores, distance, torch.ones_like(distance)], 1)
        seen = np.exp(probe.prior.presence_emissions(outside))
        return self._advance(rows, nearest, outside < 0, seen)

    def skip(self, samples: int) -> Emissions:
        """Let samples pass unseen: the order of phases alone moves the filter."""
        rows = torch.zeros(samples, len(self._sums))
        return self._advance(rows, rows[:, 2:], rows[:, 0], np.ones((samples, 3)))

    def _advance(self, rows: Tensor, nearest: Tensor, inside: Tensor, seen: Floats) -> Emissions:
        arrays = [each.double().contiguous().numpy(force=True) for each in (rows, nearest, inside)]
        arrays += [self._posterior, self._presence, self._sums]
        scores, posterior, idle = (
            torch.from_numpy(each).to(self._probe.bias)
            for each in _filter(self._chain, seen, *arrays)
        )
        return Emissions(torch.cat([4 * scores, posterior], 1), (posterior + 1e-4).log(), idle)


@compiled()
def _filter(
    chain: _Chain,
    seen: Floats,
    rows: Floats,
    nearest: Floats,
    inside: Floats,
    posterior: Floats,
    presence: Floats,
    sums: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Scores and probabilities [T, phases], and no operation's [T]. Updates the last three."""
    steps, phases = nearest.shape
    scores, probabilities, idle = np.zeros(nearest.shape), np.zeros(nearest.shape), np.zeros(steps)
    moves = chain.presence.copy()
    for t in range(steps):
        # Leaving the body in a last phase is likely to be the end.
        over = (posterior * chain.ending).sum()
        moves[WITHDRAWN, IDLE] = chain.presence[WITHDRAWN, IDLE] ** (1 - 0.75 * over)
        was_idle = presence[IDLE] > 0.5
        presence[:] = (presence.reshape(3, 1) * moves).sum(0) * seen[t]
        presence /= presence.sum()
        idle[t] = presence[IDLE]
        if idle[t] > 0.5 and not was_idle:
            over += (1 - over) * ABANDONED
            posterior += over * (chain.start - posterior)
            sums *= 1 - over

        if inside[t] and presence[INSIDE] > presence[IDLE] / 100:
            sums += rows[t]
            count = sums[-1] + chain.inertia
            centred = rows[t, :phases] - sums[:phases] / count + chain.bias
            nearness = count * chain.near / (sums[-2] + chain.inertia * chain.near)
            # Less noise makes a difference tell more.
            uncentred = min(max(nearness, 1.0), 4.0) * nearest[t]
            scores[t] = centred + (uncentred - centred) / (1 + nearness**-6)
        likelihoods = np.exp(np.maximum(chain.weight * (scores[t] - scores[t].max()), -50.0))
        posterior *= np.repeat(likelihoods * chain.possible, CHAIN)
        posterior /= posterior.sum()
        probabilities[t] = posterior.reshape(phases, CHAIN).sum(1)
        if idle[t] <= 0.5:
            posterior[:] = (posterior.reshape(-1, 1) * chain.transitions).sum(0)
    return scores, probabilities, idle


class Stream(Protocol):
    """One recording's phases. Each call returns the samples that have become final, in order."""

    delay: int  # Samples, at most

    def push(self, features: Tensor) -> Prediction: ...
    def skip(self, samples: int) -> Prediction: ...
    def finish(self) -> Prediction: ...


class CausalModel(TemporalModel):
    """With `priors`, its layers read a probe's scores and add to its logits, starting as a no-op.

    Without, they read the features and start at random, as in the papers, and all time gets a phase.
    """

    def __init__(self, features: int, phases: int, priors: bool) -> None:
        super().__init__(features, phases)
        self.probe = CausalProbe(features, phases) if priors else None

    def emissions(self, features: Tensor) -> Emissions:
        """The part that gradients do not train, for a whole video [T, features]."""
        features = features.to(self.calibration)
        if self.probe is None:
            zeros = features.new_zeros(len(features), self.phases)
            return Emissions(features, zeros, zeros[:, 0])
        return self.probe.forward(features, self.outside.forward(features))

    def stream(self) -> Stream:
        raise NotImplementedError

    def label(self, features: Tensor, known: Tensor | None = None) -> Prediction:
        stream = self.stream()
        phases, confidence = stream.push(features).then(stream.finish())
        said = np.full_like(phases, -1) if known is None else known.numpy(force=True)
        return Prediction(np.where(said < 0, phases, said), np.where(said < 0, confidence, 1))


class EmissionStream:
    """A causal model's emissions for one recording that comes in pieces, in constant memory."""

    def __init__(self, model: CausalModel) -> None:
        self._model = model
        self._filter = ForwardFilter(model.probe) if model.probe else None
        self._newest = model.calibration.new_zeros(1, model.features)

    def push(self, features: Tensor) -> Emissions:
        """For the next samples' features [T, features], with T at least 1."""
        features = features.to(self._newest)
        self._newest = features[-1:].clone()
        if self._filter is None:
            return self._model.emissions(features)
        return self._filter.push(features, self._model.outside.forward(features))

    def skip(self, samples: int) -> Emissions:
        """For samples that were dropped. A model without priors sees the last picture hold."""
        if self._filter is None:
            return self._model.emissions(self._newest.expand(samples, -1))
        return self._filter.skip(samples)


class StudentStream:
    """A causal model's phases for one recording. Each is final as soon as its sample is seen."""

    delay = 0  # Samples

    def __init__(self, model: Student) -> None:
        self._model = model
        self._emissions = EmissionStream(model)
        self._memory: Memory = None
        self._phase = -1
        self._hysteresis = model.probe.settings.hysteresis if model.probe else 1.0

    @torch.inference_mode()
    def push(self, features: Tensor) -> Prediction:
        return self.decide(self._emissions.push(features))

    @torch.inference_mode()
    def skip(self, samples: int) -> Prediction:
        return self.decide(self._emissions.skip(samples))

    def finish(self) -> Prediction:
        return Prediction(np.empty(0, np.int64), np.empty(0))

    @torch.inference_mode()
    def decide(self, emissions: Emissions) -> Prediction:
        logits, self._memory = self._model(emissions, self._memory)
        posterior, chosen = logits.softmax(-1), []
        for row in posterior.tolist():
            if self._phase < 0 or max(row) > self._hysteresis * row[self._phase]:
                self._phase = row.index(max(row))
            chosen.append(self._phase)
        phases = torch.tensor(chosen, device=posterior.device)
        confidence = posterior.gather(1, phases[:, None])[:, 0]
        return self._model.prediction(phases, confidence, emissions.idle)


class Student(CausalModel):
    """The CNN-LSTM, or the CNN's own classifier."""

    def __init__(
        self, kind: Kind, features: int, phases: int, hidden: int, dropout: float, priors: bool
    ) -> None:
        super().__init__(features, phases, priors and kind != "cnn")
        self.arguments = {"kind": kind, "features": features, "phases": phases, "hidden": hidden}
        self.arguments |= {"dropout": dropout, "priors": priors}
        width = self.probe.width if self.probe else features
        self.dropout = nn.Dropout(dropout)
        self.lstm = LSTM(width, hidden) if "lstm" in kind else None
        self.head = nn.Linear(hidden if self.lstm else width, phases)
        if self.probe:
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)

    def forward(self, emissions: Emissions, memory: Memory = None) -> tuple[Tensor, Memory]:
        """Logits [T, phases], and the LSTM's state after them."""
        x = emissions.inputs
        if self.lstm:
            x, memory = self.lstm(x, memory)
        return emissions.logits + self.head(self.dropout(x)), memory

    def stream(self) -> StudentStream:
        return StudentStream(self)
