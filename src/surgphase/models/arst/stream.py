"""ARST's inference, for whole videos and live alike: Algorithm 1 of the paper, run in blocks.

Between two changes of phase the decoder is fed one phase throughout, and consistency-constrained
inference (CCI) looks ahead by feeding it that same phase. So a block of samples is decoded at once
as if the phase held, and only what follows a confirmed change is decoded again.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from surgphase.models.arst.model import ARST
from surgphase.models.arst.tecno import History
from surgphase.models.arst.transformer import NO_PHASE
from surgphase.models.student import CausalModel, Emissions, EmissionStream
from surgphase.models.temporal import Prediction

# A block is as long as the phase has lasted, within these limits, so frequent changes waste little.
SHORTEST_BLOCK, LONGEST_BLOCK = 32, 256


class Decisions(NamedTuple):
    """The samples that have become final, in order."""

    phases: NDArray[np.int64]
    confidences: NDArray[np.float32]  # The decoder's probability of that phase


class ARSTStream:
    """One operation's inference, in constant state and time a sample, however it is chunked.

    A sample that keeps the phase is final at once. One that changes it waits until the next `cci`
    samples agree or one of them does not; 0 turns CCI off. The first sample never waits.
    """

    def __init__(self, model: ARST, cci: int = 10) -> None:
        if cci < 0:
            raise ValueError(f"cci must be 0 or more samples, got {cci}")
        self._model, self._cci = model, cci
        self._band = model.transformer.band
        self._finished = False
        self._phase = NO_PHASE
        self._changed_at = 0
        self._seen = 0  # Samples pushed
        self._final = 0  # Samples decided
        self._history: History = {}
        self._extracted: Tensor | None = None  # The last W extracted features
        # The decoder's inputs, for the last W final samples and all that are not final.
        weights = model.transformer.classifier.weight
        self._memory = weights.new_zeros(self._band, 2 * model.transformer.width)
        self._fed = torch.full((self._band,), NO_PHASE, device=weights.device)
        self._prior = weights.new_zeros(self._band, len(weights))
        # Its probabilities if the phase holds, from the first sample that is not final.
        self._ahead: list[list[float]] = []

    def push(self, features: Tensor | NDArray[Any]) -> Decisions:
        """Take the next samples' `features` [n, D]. Refused features leave the state as it was."""
        if self._finished:
            raise ValueError("this stream has finished; make a new one for each operation")
        if not isinstance(features, Tensor):
            features = torch.from_numpy(np.array(features))
        size = self._model.extractor.projection.in_features
        if features.dim() != 2 or features.shape[1] != size:
            raise ValueError(f"features must be [n, {size}], got {list(features.shape)}")
        if not features.isfinite().all():
            raise ValueError("features must be finite")
        return self._run(features)

    def finish(self) -> Decisions:
        """Decide the rest. A change near the end needs only the samples left to agree."""
        self._finished = True
        return self._run(torch.empty(0))

    @torch.inference_mode()
    def _run(self, features: Tensor) -> Decisions:
        if self._model.training:
            raise ValueError("the model is in training mode; call its eval() before inference")
        decided: list[tuple[int, float]] = []
        with torch.autocast(self._memory.device.type, enabled=False):
            for first in range(0, len(features), LONGEST_BLOCK):
                self._encode(features[first : first + LONGEST_BLOCK].to(self._memory))
                decided += self._advance()
            decided += self._advance()
        return Decisions(
            np.array([phase for phase, _ in decided], np.int64),
            np.array([confidence for _, confidence in decided], np.float32),
        )

    def _encode(self, features: Tensor) -> None:
        extraction = self._model.extractor(features, self._history)
        if self._extracted is None:
            self._extracted = features.new_zeros(self._band, extraction.features.shape[1])
        extracted = torch.cat([self._extracted, extraction.features])
        self._extracted = extracted[len(features) :]
        memory = self._model.transformer.encode(extracted, self._seen)
        self._memory = torch.cat([self._memory, memory])
        self._prior = torch.cat([self._prior, extraction.prior])
        if self._model.autoregressive:
            fed = self._fed.new_full((len(features),), self._phase)
        else:
            fed = extraction.phases
        self._fed = torch.cat([self._fed, fed])
        self._seen += len(features)

    def _advance(self) -> list[tuple[int, float]]:
        """Decode and decide as far as the samples seen allow."""
        decided = []
        while True:
            self._decode_block()
            count, change = self._find_change()
            decided += [(self._phase, row[self._phase]) for row in self._ahead[:count]]
            self._release(count)
            if change is not None:
                decided.append((change, self._ahead[0][change]))
                self._release(1)
                self._phase, self._changed_at = change, self._final
                if self._model.autoregressive:
                    self._fed[self._band :] = change
                    self._ahead = []
            elif self._decoded == self._seen:
                return decided

    @property
    def _decoded(self) -> int:
        return self._final + len(self._ahead)

    def _decode_block(self) -> None:
        block = min(max(self._decoded - self._changed_at, SHORTEST_BLOCK), LONGEST_BLOCK)
        steps = min(block, self._seen - self._decoded)
        if steps:
            rows = slice(len(self._ahead), len(self._ahead) + self._band + steps)
            decode = self._model.transformer.decode
            logits = decode(self._fed[rows], self._memory[rows], self._decoded)
            self._ahead += (self._prior[rows][self._band :] + logits).softmax(dim=-1).tolist()

    def _find_change(self) -> tuple[int, int | None]:
        """How many samples surely keep the phase, and the next one's if it surely changes."""
        best = [row.index(max(row)) for row in self._ahead]
        needed = 0 if self._phase == NO_PHASE else self._cci
        at_end = self._finished and self._decoded == self._seen
        for t, phase in enumerate(best):
            if phase != self._phase:
                following = best[t + 1 : t + 1 + needed]
                if following.count(phase) == len(following):
                    return t, phase if len(following) == needed or at_end else None
        return len(best), None

    def _release(self, count: int) -> None:
        self._final += count
        self._memory, self._fed = self._memory[count:], self._fed[count:]
        self._prior = self._prior[count:]
        del self._ahead[:count]


def infer(model: ARST, features: Tensor | NDArray[Any], cci: int = 10) -> Decisions:
    """The phases of a whole operation, from its `features` [T, D]."""
    stream = ARSTStream(model, cci)
    most, rest = stream.push(features), stream.finish()
    return Decisions(
        np.concatenate([most.phases, rest.phases]),
        np.concatenate([most.confidences, rest.confidences]),
    )


class Refiner(CausalModel):
    """From one video's features to its phases, each final at most `cci` samples later."""

    def __init__(self, features: int, phases: int, priors: bool, cci: int, **options: Any) -> None:
        """`options` are `ARST`'s."""
        super().__init__(features, phases, priors)
        self.arguments = {"features": features, "phases": phases, "priors": priors, "cci": cci}
        self.arguments |= options
        self.cci = cci
        width = features if self.probe is None else self.probe.width + phases
        self.arst = ARST(width, phases, residual=priors, **options)

    def inputs(self, emissions: Emissions) -> Tensor:
        """What ARST takes as its features."""
        return emissions.inputs if self.probe is None else torch.cat(emissions[:2], 1)

    def stream(self) -> RefinerStream:
        return RefinerStream(self)


class RefinerStream:
    """One recording's phases. Each call returns the samples that have become final, in order."""

    def __init__(self, model: Refiner) -> None:
        self.delay = model.cci  # Samples, at most
        self._model = model
        self._emissions = EmissionStream(model)
        self._arst = ARSTStream(model.arst, model.cci)
        self._idle = model.calibration[:0]  # Of the samples that are not final

    @torch.inference_mode()
    def push(self, features: Tensor) -> Prediction:
        return self.decide(self._emissions.push(features))

    @torch.inference_mode()
    def skip(self, samples: int) -> Prediction:
        return self.decide(self._emissions.skip(samples))

    def finish(self) -> Prediction:
        return self._prediction(self._arst.finish())

    @torch.inference_mode()
    def decide(self, emissions: Emissions) -> Prediction:
        self._idle = torch.cat([self._idle, emissions.idle])
        return self._prediction(self._arst.push(self._model.inputs(emissions)))

    def _prediction(self, decisions: Decisions) -> Prediction:
        idle, self._idle = self._idle[: len(decisions.phases)], self._idle[len(decisions.phases) :]
        phases, confidence = (torch.from_numpy(each).to(idle.device) for each in decisions)
        return self._model.prediction(phases, confidence, idle)
