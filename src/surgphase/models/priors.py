"""What annotations say of the order and length of phases, and a causal filter over it."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from surgphase.models.crf.layer import CRF
from surgphase.models.runtime import compiled

# The filter passes through this many states in each phase, which makes very short phases unlikely.
CHAIN = 3


class TransitionPrior(nn.Module):
    """Probabilities, none of them zero, so that strong evidence can overrule any of them."""

    first: Tensor  # [phases]: of opening a recording
    last: Tensor  # [phases]: of closing one
    following: Tensor  # [phases, phases]: of coming next, on leaving a phase
    length: Tensor  # [phases]: the mean, in samples
    share: Tensor  # [phases]: of a recording's time
    typical: Tensor  # []: the median length of any phase, in samples

    def __init__(self, phases: int) -> None:
        super().__init__()
        for name in ("first", "last", "length", "share"):
            self.register_buffer(name, torch.ones(phases))
        self.register_buffer("following", torch.ones(phases, phases))
        self.register_buffer("typical", torch.ones(()))

    def transitions(self, chain: int = 1) -> Tensor:
        """From one sample to the next, with `chain` states a phase: [states, states]."""
        leave = (chain / self.length).clamp(max=0.7).repeat_interleave(chain)
        moves = torch.diag(leave[:-1], 1)
        moves[chain - 1 :: chain] = 0
        moves[chain - 1 :: chain, ::chain] = leave[::chain, None] * self.following
        return moves + torch.diag(1 - leave)

    @torch.no_grad()
    def start(self, crf: CRF) -> CRF:
        """Set a CRF's scores to these probabilities."""
        crf.start_transitions.copy_(self.first.log())
        crf.transitions.copy_(self.transitions().log())
        crf.end_transitions.copy_(self.last.log())
        return crf


class ForwardFilter:
    """Each phase's probability given the samples so far, for one recording."""

    def __init__(self, prior: TransitionPrior) -> None:
        self._transitions = prior.transitions(CHAIN).double().numpy(force=True)
        self._belief = np.zeros(len(self._transitions))
        self._belief[::CHAIN] = prior.first.numpy(force=True)

    def __call__(self, emissions: Tensor) -> Tensor:
        """From the next samples' log-likelihoods [T, phases] to probabilities [T, phases]."""
        likelihoods = emissions.double().softmax(-1).clamp(min=1e-30).numpy(force=True)
        return torch.from_numpy(_filter(likelihoods, self._transitions, self._belief)).to(emissions)


@compiled()
def _filter(
    likelihoods: NDArray[np.float64], transitions: NDArray[np.float64], belief: NDArray[np.float64]
) -> NDArray[np.float64]:
    """`belief` is about the states at the next sample, and is updated in place."""
    probabilities = np.zeros(likelihoods.shape)
    now = np.empty_like(belief)
    for t in range(len(likelihoods)):
        for state in range(len(belief)):
            now[state] = belief[state] * likelihoods[t, state // CHAIN]
        total = now.sum()
        belief[:] = 0
        for state in range(len(belief)):
            probabilities[t, state // CHAIN] += now[state] / total
            for following in range(len(belief)):
                belief[following] += now[state] / total * transitions[state, following]
    return probabilities
