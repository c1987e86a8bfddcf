"""The student: an LSTM that sees only the past, and what it shares with other live models."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from surgphase.models.forward_filter import CausalProbe, Emissions, Filtering, ForwardFilter
from surgphase.models.runtime import LSTM
from surgphase.models.temporal import Kind, Prediction, TemporalModel

type Memory = tuple[Tensor, Tensor] | None


class CausalModel(TemporalModel):
    """With `priors`, its layers read a probe's scores and add to its logits, starting as a no-op.

    Without, they read the features and start at random as in the papers, and all time gets a phase.
    """

    def __init__(self, features: int, phases: int, priors: bool, filtering: Any) -> None:
        """`filtering` holds any of `Filtering`'s fields."""
        super().__init__(features, phases)
        chosen = Filtering(**filtering or {})
        self.arguments = {"features": features, "phases": phases, "priors": priors}
        self.arguments["filtering"] = asdict(chosen)
        self.probe = CausalProbe(features, phases, chosen) if priors else None

    def emissions(self, features: Tensor, state: ForwardFilter | None = None) -> Emissions:
        """What gradients do not train, for samples [T, features] that follow on from `state`."""
        features = features.to(self.calibration)
        if self.probe:
            return (state or ForwardFilter(self.probe)).push(features, self.outside(features))
        zeros = features.new_zeros(len(features), self.phases)
        return Emissions(features, zeros, zeros[:, 0])

    def stream(self) -> Stream:
        raise NotImplementedError

    def label(self, features: Tensor, known: Tensor | None = None) -> Prediction:
        stream = self.stream()
        phases, confidence = stream.push(features).then(stream.finish())
        said = np.full_like(phases, -1) if known is None else known.numpy(force=True)
        return Prediction(np.where(said < 0, phases, said), np.where(said < 0, confidence, 1))


class Stream[M: CausalModel = Any]:
    """One recording's phases, in constant memory. Each call returns the samples now final."""

    delay = 0  # The most samples that one waits for

    def __init__(self, model: M) -> None:
        self._model = model
        self._filter = ForwardFilter(model.probe) if model.probe else None
        self._newest = torch.zeros(1, model.features)

    @torch.inference_mode()
    def push(self, features: Tensor) -> Prediction:
        """For the next samples' features [T, features], with T at least 1."""
        self._newest = features[-1:].clone()
        return self.decide(self._model.emissions(features, self._filter))

    def skip(self, samples: int) -> Prediction:
        """For samples that were dropped. A model without priors sees the last picture hold."""
        if self._filter:
            return self.decide(self._filter.skip(samples))
        return self.push(self._newest.expand(samples, -1))

    def decide(self, emissions: Emissions) -> Prediction:
        raise NotImplementedError

    def finish(self) -> Prediction:
        return Prediction(np.empty(0, np.int64), np.empty(0))

    def _prediction(self, decided: list[tuple[int, float]], idle: Tensor) -> Prediction:
        """From each final sample's phase and its probability, and that of no operation."""
        phases, confidence = torch.tensor(decided, dtype=torch.float64).view(-1, 2).T
        return self._model.prediction(phases.long(), confidence, idle.cpu())


class Student(CausalModel):
    """The CNN-LSTM, or the CNN's own classifier."""

    def __init__(
        self,
        kind: Kind,
        features: int,
        phases: int,
        hidden: int,
        dropout: float,
        priors: bool,
        filtering: Any = None,
    ) -> None:
        super().__init__(features, phases, priors and kind != "cnn", filtering)
        self.arguments |= {"kind": kind, "hidden": hidden, "dropout": dropout}
        width = 2 * phases if self.probe else features
        self.dropout = nn.Dropout(dropout)
        self.lstm = LSTM(width, hidden) if "lstm" in kind else None
        self.head = nn.Linear(hidden if self.lstm else width, phases)
        if self.probe:
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)

    def forward(self, emissions: Emissions, memory: Memory = None) -> tuple[Tensor, Memory]:
        """Logits [T, phases], and the LSTM's state after them."""
        x, memory = self.lstm(emissions.inputs, memory) if self.lstm else (emissions.inputs, None)
        return emissions.logits + self.head(self.dropout(x)), memory

    def stream(self) -> StudentStream:
        return StudentStream(self)


class StudentStream(Stream[Student]):
    """Each phase is final as soon as its sample is seen."""

    _memory: Memory = None
    _phase = -1

    @torch.inference_mode()
    def decide(self, emissions: Emissions) -> Prediction:
        hysteresis = probe.filtering.hysteresis if (probe := self._model.probe) else 1
        logits, self._memory = self._model(emissions, self._memory)
        decided = []
        for row in logits.softmax(-1).tolist():
            if self._phase < 0 or max(row) > hysteresis * row[self._phase]:
                self._phase = row.index(max(row))
            decided.append((self._phase, row[self._phase]))
        return self._prediction(decided, emissions.idle)
