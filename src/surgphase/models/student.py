"""The student: an LSTM that sees only the past, above a probe with a forward filter."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from surgphase.models.priors import ForwardFilter
from surgphase.models.probe import Emissions, RidgeProbe, below
from surgphase.models.temporal import Memory, Prediction, TemporalModel

INERTIA = 0.1  # What the training videos' mean weighs in a running mean.


class CausalProbe(RidgeProbe):
    """Sees only the past. Its logits are log-probabilities from a forward filter."""

    def centre(self, features: Tensor) -> Tensor:
        return CausalState(self).centre(features)

    def forward(self, features: Tensor) -> Emissions:
        return CausalState(self).push(features)


class CausalState:
    """A causal probe's running means and filter, for one recording that comes in pieces."""

    def __init__(self, probe: CausalProbe) -> None:
        self._probe = probe
        inertia = INERTIA * float(probe.prior.typical)
        self._offset, self._misfit = (
            _RunningMean(0, inertia),
            _RunningMean(float(probe.plain), inertia),
        )
        self._filter = ForwardFilter(probe.prior)

    def centre(self, features: Tensor) -> Tensor:
        """The next samples [T, features], less the appearance of the recording so far."""
        x = self._probe.centring.standardise(features)
        return x - self._offset(x)

    def push(self, features: Tensor) -> Emissions:
        probe = self._probe
        centred = self.centre(features) @ probe.weight + probe.bias
        nearest_mean, misfit = probe.nearest_mean(features)
        misfit = self._misfit(misfit)
        plainer = (probe.plain / misfit).clamp(1, 4)  # Less noise makes a difference tell more.
        return self._advance(centred.lerp(plainer * nearest_mean, below(misfit, probe.plain)))

    def idle(self, samples: int) -> Emissions:
        """Let samples pass unseen: the order of phases alone moves the filter."""
        return self._advance(self._probe.bias.new_zeros(samples, len(self._probe.bias)))

    def _advance(self, scores: Tensor) -> Emissions:
        belief = self._filter(self._probe.only_taught(self._probe.weigh(scores)))
        return Emissions(torch.cat([4 * scores, belief], 1), (belief + 1e-4).log())


class _RunningMean:
    def __init__(self, start: float, weight: float) -> None:
        self._sum, self._count = torch.tensor(start * weight, dtype=torch.float64), weight

    def __call__(self, rows: Tensor) -> Tensor:
        """The mean so far, at each of the next rows [T, width]."""
        sums = self._sum + rows.double().cumsum(0)
        counts = self._count + torch.arange(1, len(rows) + 1).to(sums)
        self._sum, self._count = sums[-1].clone(), float(counts[-1])
        return (sums / counts[:, None]).float()


class EmissionSource(Protocol):
    """A `TemporalModel`, or ARST's `Refiner`."""

    arguments: dict[str, Any]
    causal: bool
    probe: RidgeProbe | None
    calibration: Tensor

    def emissions(self, features: Tensor) -> Emissions: ...


class EmissionStream:
    """A causal model's evidence for one recording that comes in pieces, in constant memory."""

    def __init__(self, model: EmissionSource) -> None:
        if not model.causal:
            raise ValueError("this model reads the whole video, so it cannot follow a stream")
        self._model = model
        self._state = CausalState(model.probe) if isinstance(model.probe, CausalProbe) else None
        self._newest = model.calibration.new_zeros(1, int(model.arguments["features"]))

    def push(self, features: Tensor) -> Emissions:
        """For the next samples' features [T, features], with T at least 1."""
        features = features.to(self._newest)
        self._newest = features[-1:].clone()
        if self._state is None:
            return self._model.emissions(features)
        return self._state.push(features)

    def skip(self, samples: int) -> Emissions:
        """For samples that were dropped. A model without priors sees the last picture hold."""
        if self._state is None:
            return self._model.emissions(self._newest.expand(samples, -1))
        return self._state.idle(samples)


class StudentStream:
    """A causal model's phases for one recording. Each is final as soon as its sample is seen."""

    delay = 0  # Samples

    def __init__(self, model: TemporalModel) -> None:
        self._model = model
        self._emissions = EmissionStream(model)
        self._memory: Memory = None

    @torch.inference_mode()
    def push(self, features: Tensor) -> Prediction:
        return self._decide(self._emissions.push(features))

    @torch.inference_mode()
    def skip(self, samples: int) -> Prediction:
        return self._decide(self._emissions.skip(samples))

    def finish(self) -> Prediction:
        return Prediction(np.empty(0, np.int64), np.empty(0))

    def _decide(self, emissions: Emissions) -> Prediction:
        logits, self._memory = self._model(emissions, self._memory)
        return self._model.decide(logits)


class Student(TemporalModel):
    """The CNN-LSTM, or the CNN's own classifier."""

    causal, Probe = True, CausalProbe

    def stream(self) -> StudentStream:
        return StudentStream(self)
