"""The student: an LSTM that sees only the past, above a probe with a forward filter."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surgphase.models.crf.recursions import Floats
from surgphase.models.priors import CUT, IDLE, INSIDE, RESTART, WITHDRAWN
from surgphase.models.probe import PHASE_WEIGHT, Emissions, RidgeProbe
from surgphase.models.runtime import compiled
from surgphase.models.temporal import Memory, PhaseModel, Prediction, TemporalModel

CHAIN = 3  # The filter passes through this many states in a phase, so very short ones are unlikely.
ABANDONED = 0.3  # The probability that a long pause ends an operation that had phases left to go.


class Filtering(NamedTuple):
    """How a causal model follows the scores. It is stored with the weights that rely on it."""

    weight: float = PHASE_WEIGHT  # A typical phase counts as this many scores.
    inertia: float = 0.4  # What the training videos' mean weighs in a running mean, in phases
    haste: float = 1.0  # How much sooner than on average it expects a change of phase
    cut: float = CUT  # The odds that a recording starts in mid-operation
    hysteresis: float = 6.0  # Another phase is reported once it is this many times as likely.
    idle: float = 1.0  # 0 if every moment belongs to one operation


class CausalProbe(RidgeProbe):
    """Sees only the past. Its logits are log-probabilities from a forward filter."""

    filtering: Tensor

    def __init__(self, features: int, phases: int) -> None:
        super().__init__(features, phases)
        self.register_buffer("filtering", torch.tensor(Filtering()))

    @property
    def settings(self) -> Filtering:
        return Filtering(*self.filtering.tolist())

    def centre(self, features: Tensor) -> Tensor:
        """Less the appearance of the recording so far, as the filter takes it out of the scores."""
        x = self.centring.standardise(features)
        counts = self.settings.inertia * self.prior.typical + torch.arange(1, len(x) + 1).to(x)
        return x - x.cumsum(0) / counts[:, None]

    def forward(self, features: Tensor, outside: Tensor) -> Emissions:
        return ForwardFilter(self).push(features, outside)


class _Chain(NamedTuple):
    transitions: Floats  # [states, states]
    start: Floats  # [states]
    ending: Floats  # [states]: the probability that an operation has no phase left to go
    presence: Floats  # [3, 3]: between no operation, inside views and withdrawals
    bias: Floats  # [phases]
    taught: Floats  # [phases]
    weight: float  # Of a sample's scores
    plain: float
    inertia: float  # In samples


class ForwardFilter:
    """The probability of each phase and of no operation, given a recording's samples so far."""

    def __init__(self, probe: CausalProbe) -> None:
        prior, settings, self._probe = probe.prior, probe.settings, probe
        moves = prior.transitions(CHAIN, settings.haste, settings.idle * RESTART)
        presence = np.exp(prior.presence_transitions())
        presence[:, IDLE] *= settings.idle
        transitions, first, share, ending, bias, taught = (
            each.double().numpy(force=True)
            for each in (
                *(moves, prior.first, prior.share, prior.ending),
                *(probe.bias, probe.taught),
            )
        )
        start = np.repeat(settings.cut * share / CHAIN, CHAIN)
        start[::CHAIN] += first
        typical = float(prior.typical)
        self._chain = _Chain(
            *(transitions, start / start.sum(), np.repeat(ending, CHAIN)),
            *(presence, bias, taught),
            *(min(settings.weight / typical, 12.0), float(probe.plain), settings.inertia * typical),
        )
        self._belief, self._presence = (
            self._chain.start.copy(),
            np.array([settings.idle, 1, 0]) / (settings.idle + 1),
        )
        self._sums = np.zeros(len(bias) + 2)  # Of the scores, the misfit, and the samples

    def push(self, features: Tensor, outside: Tensor) -> Emissions:
        probe = self._probe
        scores = probe.centring.standardise(features) @ probe.weight
        nearest, misfit = probe.nearest_mean(features)
        rows = torch.cat([scores, misfit, torch.ones_like(misfit)], 1)
        seen = np.exp(probe.prior.presence_emissions(outside))
        return self._advance(rows, nearest, outside < 0, seen)

    def skip(self, samples: int) -> Emissions:
        """Let samples pass unseen: the order of phases alone moves the filter."""
        rows = torch.zeros(samples, len(self._sums))
        return self._advance(rows, rows[:, 2:], rows[:, 0], np.ones((samples, 3)))

    def _advance(self, rows: Tensor, nearest: Tensor, inside: Tensor, seen: Floats) -> Emissions:
        arrays = [each.double().contiguous().numpy(force=True) for each in (rows, nearest, inside)]
        arrays += [self._belief, self._presence, self._sums]
        scores, belief, idle = (
            torch.from_numpy(each).to(self._probe.bias)
            for each in _filter(self._chain, seen, *arrays)
        )
        return Emissions(torch.cat([4 * scores, belief], 1), (belief + 1e-4).log(), idle)


@compiled()
def _filter(
    chain: _Chain,
    seen: Floats,
    rows: Floats,
    nearest: Floats,
    inside: Floats,
    belief: Floats,
    presence: Floats,
    sums: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Scores and probabilities [T, phases], and no operation's [T]. Updates the last three."""
    steps, phases = nearest.shape
    scores, probabilities, idle = np.zeros(nearest.shape), np.zeros(nearest.shape), np.zeros(steps)
    moves = chain.presence.copy()
    for t in range(steps):
        # Leaving the body in a last phase is likely to be the end.
        over = (belief * chain.ending).sum()
        moves[WITHDRAWN, IDLE] = chain.presence[WITHDRAWN, IDLE] ** (1 - 0.75 * over)
        was_idle = presence[IDLE] > 0.5
        presence[:] = (presence.reshape(3, 1) * moves).sum(0) * seen[t]
        presence /= presence.sum()
        idle[t] = presence[IDLE]
        if idle[t] > 0.5 and not was_idle:
            over += (1 - over) * ABANDONED
            belief += over * (chain.start - belief)
            sums *= 1 - over

        if inside[t] and presence[INSIDE] > presence[IDLE] / 100:
            sums += rows[t]
            count = sums[-1] + chain.inertia
            centred = rows[t, :phases] - sums[:phases] / count + chain.bias
            plainness = count * chain.plain / (sums[-2] + chain.inertia * chain.plain)
            # Less noise makes a difference tell more.
            uncentred = min(max(plainness, 1.0), 4.0) * nearest[t]
            scores[t] = centred + (uncentred - centred) / (1 + plainness**-6)
        likelihoods = np.exp(np.maximum(chain.weight * (scores[t] - scores[t].max()), -50.0))
        belief *= np.repeat(likelihoods * chain.taught, CHAIN)
        belief /= belief.sum()
        probabilities[t] = belief.reshape(phases, CHAIN).sum(1)
        if idle[t] <= 0.5:
            belief[:] = (belief.reshape(-1, 1) * chain.transitions).sum(0)
    return scores, probabilities, idle


class EmissionStream:
    """A causal model's emissions for one recording that comes in pieces, in constant memory."""

    def __init__(self, model: PhaseModel) -> None:
        self._model = model
        self._filter = ForwardFilter(model.probe) if isinstance(model.probe, CausalProbe) else None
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

    def __init__(self, model: TemporalModel) -> None:
        self._model = model
        self._emissions = EmissionStream(model)
        self._memory: Memory = None
        self._phase = -1
        self._hysteresis = (
            model.probe.settings.hysteresis if isinstance(model.probe, CausalProbe) else 1.0
        )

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
        belief, chosen = logits.softmax(-1), []
        for row in belief.tolist():
            if self._phase < 0 or max(row) > self._hysteresis * row[self._phase]:
                self._phase = row.index(max(row))
            chosen.append(self._phase)
        phases = torch.tensor(chosen, device=belief.device)
        confidence = belief.gather(1, phases[:, None])[:, 0]
        return self._model.prediction(phases, confidence, emissions.idle)


class Student(TemporalModel):
    """The CNN-LSTM, or the CNN's own classifier."""

    causal, Probe = True, CausalProbe

    def label(self, features: Tensor, known: Tensor | None = None) -> Prediction:
        phases, confidence = self.stream().push(features)
        if known is None:
            return Prediction(phases, confidence)
        said = known.numpy(force=True)
        return Prediction(np.where(said < 0, phases, said), np.where(said < 0, confidence, 1))

    def stream(self) -> StudentStream:
        return StudentStream(self)
