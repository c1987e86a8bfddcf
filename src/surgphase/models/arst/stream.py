"""ARST's inference, for whole videos and live alike: Algorithm 1 of the paper, run in blocks.

Between two changes of phase the decoder is fed one phase throughout, and consistency-constrained
inference (CCI) looks ahead by feeding it that same phase. So a block of samples is decoded at once
as if the phase held, and only what follows a confirmed change is decoded again.
"""

from typing import Any

import torch
from torch import Tensor

from surgphase.models.arst.model import ARST
from surgphase.models.arst.tecno import History
from surgphase.models.arst.transformer import NO_PHASE
from surgphase.models.forward_filter import Emissions
from surgphase.models.student import CausalModel, Stream
from surgphase.models.temporal import Prediction

# A block is as long as the phase has lasted, within these limits, so frequent changes waste little.
SHORTEST_BLOCK, LONGEST_BLOCK = 32, 256


class Refiner(CausalModel):
    """From one video's features to its phases, each final at most `cci` samples later."""

    def __init__(
        self,
        features: int,
        phases: int,
        priors: bool,
        cci: int,
        filtering: Any = None,
        **options: Any,
    ) -> None:
        """`options` are `ARST`'s."""
        super().__init__(features, phases, priors, filtering)
        self.arguments |= options | {"cci": cci}
        self.cci = cci
        self.arst = ARST(3 * phases if priors else features, phases, residual=priors, **options)

    def inputs(self, emissions: Emissions) -> Tensor:
        """What ARST takes as its features."""
        return torch.cat(emissions[:2], 1) if self.probe else emissions.inputs

    def stream(self) -> RefinerStream:
        return RefinerStream(self)


class RefinerStream(Stream[Refiner]):
    """It takes a constant time for each sample, however they are chunked.

    A sample that keeps the phase is final at once. One that changes it waits until the next `cci`
    samples agree or one of them does not; 0 turns CCI off. The first sample never waits.
    """

    def __init__(self, model: Refiner) -> None:
        super().__init__(model)
        self.delay, self._arst, self._band = model.cci, model.arst, model.arst.transformer.band
        self._phase, self._changed_at = NO_PHASE, 0
        self._final = 0  # Samples decided
        self._history: History = {}
        self._extracted: Tensor | None = None  # The last W extracted features
        # The decoder's inputs, for the last W final samples and all that are not final
        self._memory = model.calibration.new_zeros(self._band, 2 * model.arst.transformer.width)
        self._fed = torch.full((self._band,), NO_PHASE, device=self._memory.device)
        self._prior = self._memory.new_zeros(self._band, model.phases)
        # From the first sample that is not final: probabilities if the phase holds, and of none
        self._ahead: list[list[float]] = []
        self._idle = model.calibration[:0]

    @torch.inference_mode()
    def decide(self, emissions: Emissions) -> Prediction:
        self._idle, decided = torch.cat([self._idle, emissions.idle]), []
        with torch.autocast(self._memory.device.type, enabled=False):
            for block in self._model.inputs(emissions).split(LONGEST_BLOCK):
                self._encode(block)
                decided += self._advance(finished=False)
        idle, self._idle = self._idle.tensor_split([len(decided)])
        return self._prediction(decided, idle)

    @torch.inference_mode()
    def finish(self) -> Prediction:
        """A change near the end needs only the samples left to agree."""
        with torch.autocast(self._memory.device.type, enabled=False):
            return self._prediction(self._advance(finished=True), self._idle)

    @property
    def _waiting(self) -> int:
        return len(self._fed) - self._band

    def _encode(self, features: Tensor) -> None:
        extraction = self._arst.extractor(features, self._history)
        if self._extracted is None:
            self._extracted = features.new_zeros(self._band, extraction.features.shape[1])
        extracted = torch.cat([self._extracted, extraction.features])
        self._extracted = extracted[len(features) :]
        memory = self._arst.transformer.encode(extracted, self._final + self._waiting)
        held = self._fed.new_full((len(features),), self._phase)
        self._memory = torch.cat([self._memory, memory])
        self._prior = torch.cat([self._prior, extraction.prior])
        self._fed = torch.cat([self._fed, held if self._arst.autoregressive else extraction.phases])

    def _advance(self, finished: bool) -> list[tuple[int, float]]:
        """Decode and decide as far as the samples seen allow."""
        decided = []
        while True:
            self._decode_block()
            exhausted = len(self._ahead) == self._waiting
            count, change = self._find_change(finished and exhausted)
            decided += self._release(count)
            if change is not None:
                self._phase, self._changed_at = change, self._final
                decided += self._release(1)
                if self._arst.autoregressive:
                    self._fed[self._band :], self._ahead = change, []
            elif exhausted:
                return decided

    def _decode_block(self) -> None:
        first, start = len(self._ahead), self._final + len(self._ahead)
        if first < self._waiting:
            block = min(max(start - self._changed_at, SHORTEST_BLOCK), LONGEST_BLOCK)
            rows = slice(first, first + self._band + block)
            logits = self._arst.transformer.decode(self._fed[rows], self._memory[rows], start)
            self._ahead += (self._prior[rows][self._band :] + logits).softmax(dim=-1).tolist()

    def _find_change(self, at_end: bool) -> tuple[int, int | None]:
        """How many samples surely keep the phase, and the next one's if it surely changes."""
        best = [row.index(max(row)) for row in self._ahead]
        needed = 0 if self._phase == NO_PHASE else self.delay
        for t, phase in enumerate(best):
            if phase != self._phase:
                following = best[t + 1 : t + 1 + needed]
                if following.count(phase) == len(following):
                    return t, phase if len(following) == needed or at_end else None
        return len(best), None

    def _release(self, count: int) -> list[tuple[int, float]]:
        """Give this many samples the present phase."""
        self._final += count
        self._memory, self._fed = self._memory[count:], self._fed[count:]
        self._prior = self._prior[count:]
        released, self._ahead = self._ahead[:count], self._ahead[count:]
        return [(self._phase, row[self._phase]) for row in released]
