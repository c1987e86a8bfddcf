"""What annotations say of the order and length of phases, and when an operation is going on."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from surgphase.models.crf.layer import CRF
from surgphase.models.crf.recursions import Floats, Ints, forward_backward, make_chain
from surgphase.models.crf.segments import SemiMarkovChain

SPREAD = 1.0  # Of a duration's logarithm, so one in twenty lasts over five times the median.
CUT = 0.15  # The odds that a recording starts in mid-operation, and that it stops there.
UNSEEN = 2e-4  # What a change of phase that no annotation shows counts for.
RESTART = 3e-4  # The odds that another operation follows with no pause between them.
# The rest are in typical phase lengths.
SATURATION = 1.4  # A segment this long counts its emissions by half.
LONGEST = 64  # A longer phase is read as several segments.
FLICKER = 0.02  # A change of phase must gain a nat a sample for this long.
WITHDRAWAL = 0.1  # The mean time for which the camera leaves the body during an operation.

# The states of the chain that tells whether an operation is going on.
IDLE, INSIDE, WITHDRAWN = range(3)
SEEN_OUTSIDE = np.array([0.8, 0.02, 0.8])  # The share of each one's pictures that look outside
STARTING = 8.0  # Nats that it costs to start or to end an operation
LOOKS_A_PHASE = 45.0  # At most this many pictures of a typical phase count as independent.


class TransitionPrior(nn.Module):
    """Probabilities, none of them zero, so that strong evidence can overrule any of them."""

    first: Tensor  # [phases]: of opening an operation
    following: Tensor  # [phases, phases]: of coming next, on leaving a phase. The rest is its end.
    length: Tensor  # [phases]: the median, in samples
    share: Tensor  # [phases]: of an operation's time
    typical: Tensor  # []: the length of any phase, in samples

    def __init__(self, phases: int) -> None:
        super().__init__()
        for name in ("first", "length", "share"):
            self.register_buffer(name, torch.full((phases,), 1 / phases))
        self.register_buffer("following", torch.full((phases, phases), 1 / (phases + 1)))
        self.register_buffer("typical", torch.ones(()))

    @property
    def ending(self) -> Tensor:
        """The probability [phases] that leaving a phase ends the operation."""
        return (1 - self.following.sum(1)).clamp(min=UNSEEN)

    def transitions(self, chain: int, haste: float, restart: float) -> Tensor:
        """From one sample to the next, with `chain` states a phase: [states, states]."""
        leave = (haste * chain / self.length).clamp(max=0.7).repeat_interleave(chain)
        following = self.following + restart * self.ending.outer(self.first)
        moves = torch.diag(leave[:-1], 1)
        moves[chain - 1 :: chain] = 0
        moves[chain - 1 :: chain, ::chain] = leave[::chain, None] * following
        return moves + torch.diag(1 - leave)

    def semi_markov(self, samples: int, block: int) -> SemiMarkovChain:
        """With log-normal durations, for a recording in blocks of `block` samples."""
        typical = float(self.typical)
        longest = min(samples, max(math.ceil(LONGEST * typical), block))
        logs = torch.arange(longest + 1, dtype=torch.float64).clamp(min=0.5).log()[:, None]
        scaled = (logs - self.length.cpu().log()) / SPREAD
        whole = block * (-scaled.square() / 2 - logs).exp() / (SPREAD * math.sqrt(2 * math.pi))
        # A recording's edge may fall anywhere within a phase, which then lasted at least this long.
        cut = CUT / len(self.first) * block / typical * torch.special.ndtr(-scaled)
        first, ending = self.first.cpu().double(), self.ending.cpu().double()
        only = first * ending * whole + (first + ending + CUT) * cut
        tables = (whole, first * whole + cut, ending * whole + cut, only)
        whole_, opening, closing, only_ = (each.clamp(min=1e-300).log().numpy() for each in tables)
        # A phase may follow itself, so that it can outlast the tables and its saturation.
        following = (self.following.cpu().double() + UNSEEN * torch.eye(len(first))).numpy()
        moves = following, ending.numpy(), first.numpy()
        return SemiMarkovChain(whole_, opening, closing, only_, *moves, SATURATION * typical)

    @torch.no_grad()
    def start(self, crf: CRF) -> None:
        """The emissions hold this prior already, so the CRF begins by only discouraging flicker."""
        crf.start_transitions.zero_()
        crf.end_transitions.zero_()
        costs = FLICKER * self.typical - (self.following + 0.1).log()
        crf.transitions.copy_(-costs).fill_diagonal_(0)

    def presence_emissions(self, outside: Tensor) -> Floats:
        """Log-likelihoods [T, 3] of the three states, from each picture's log-odds of outside."""
        seen = outside.double().sigmoid().numpy(force=True)[:, None]
        likelihoods: Floats = np.log(seen * SEEN_OUTSIDE + (1 - seen) * (1 - SEEN_OUTSIDE))
        return likelihoods * min(1, LOOKS_A_PHASE / float(self.typical))

    def presence_transitions(self, starting: float = STARTING) -> Floats:
        """Log-odds [3, 3]. An outside view of over a typical phase's length is no withdrawal."""
        back = min(1 / (WITHDRAWAL * float(self.typical)), 0.7)
        moves = np.full((3, 3), -starting)
        np.fill_diagonal(moves, [0, 0, math.log(1 - back)])
        moves[INSIDE, WITHDRAWN] = moves[WITHDRAWN, INSIDE] = -starting / 4
        return moves

    def idle(self, outside: Tensor, known: Ints) -> Floats:
        """The probability [T] that no operation is going on, in a whole recording.

        `known` is a phase's index, the number of phases for no operation, or -1.
        """
        emissions, said_idle = self.presence_emissions(outside), known == len(self.first)
        allowed = np.stack([said_idle | (known < 0), ~said_idle, ~said_idle], 1)
        # A short clip has too few pictures to pay the whole price of being an operation.
        starting = min(STARTING, len(known) * min(1, LOOKS_A_PHASE / float(self.typical)) / 4)
        ends = np.array([0, -starting / 2, -2 * starting])  # Many recordings are trimmed.
        chain = make_chain(ends, self.presence_transitions(starting), ends)
        return forward_backward(emissions, allowed, chain, True)[1][:, IDLE].clip(0, 1)
