"""What annotations say of the order and length of phases, and when an operation is going on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from surgphase.errors import UserError
from surgphase.models.crf.recursions import Floats, Ints, forward_backward, make_chain
from surgphase.models.labels import sample_weights

IDLE, INSIDE, WITHDRAWN = range(3)  # The states that tell whether an operation is going on
NEAR = 0.1  # A partial annotation shows how an operation opens or closes if it comes this near.


@dataclass(frozen=True)
class PriorHyperparameters:
    unseen: float = 3e-4  # The count of a change of phase that no annotation shows
    unseen_end: float = 1e-2  # The same for a first or a last phase
    cut: float = 0.15  # The odds that a recording starts in mid-operation, and that it stops there
    adopted: float = 4.0  # The most annotated videos that another workspace's model counts for
    withdrawal: float = 0.1  # The camera's mean time outside the body, in typical phases
    starting: float = 8.0  # Nats that it costs to start or to end an operation
    found: float = 0.8  # The share of outside views that look so
    false_alarms: float = 0.02  # The share of inside views that look outside
    views: float = 45.0  # At most this many views in a typical phase count as independent.


class TransitionPrior(nn.Module):
    """Probabilities, none of them zero, so that strong evidence can overrule any of them."""

    first: Tensor  # [phases]: of opening an operation
    following: Tensor  # [phases, phases]: of coming next, on leaving a phase. The rest is its end.
    length: Tensor  # [phases]: the median, in samples
    share: Tensor  # [phases]: of an operation's time
    typical: Tensor  # []: the length of any phase, in samples

    def __init__(self, phases: int, hyperparameters: PriorHyperparameters) -> None:
        super().__init__()
        self.phases, self.hyperparameters = phases, hyperparameters
        for name in ("first", "length", "share"):
            self.register_buffer(name, torch.full((phases,), 1 / phases))
        self.register_buffer("following", torch.full((phases, phases), 1 / (phases + 1)))
        self.register_buffer("typical", torch.ones(()))

    @property
    def ending(self) -> Tensor:
        """The probability [phases] that leaving a phase ends the operation."""
        return (1 - self.following.sum(1)).clamp(min=1e-4)

    def fit(
        self, labels: Sequence[Ints], outside: Sequence[Tensor], base: TransitionPrior | None
    ) -> None:
        """From each video's labels [T] and log-odds [T] of an outside view, on top of `base`.

        Nobody needs to mark a lead-in, so a first count serves to find the time with no operation.
        """
        self._count(labels, base)
        pairs = zip(labels, outside, strict=True)
        self._count([np.where(self.idle(o, y) > 0.5, self.phases, y) for y, o in pairs], base)

    def presence_emissions(self, outside: Tensor) -> Floats:
        """Log-likelihoods [T, 3] of the three states, from each picture's log-odds of outside."""
        h, seen = self.hyperparameters, outside.double().sigmoid().numpy(force=True)[:, None]
        rates = np.array([h.found, h.false_alarms, h.found])
        likelihoods: Floats = np.log(seen * rates + (1 - seen) * (1 - rates))
        return likelihoods * min(1, h.views / float(self.typical))

    def presence_transitions(self, starting: float) -> Floats:
        """Log-odds [3, 3]. An outside view of over a typical phase's length is no withdrawal."""
        back = min(1 / (self.hyperparameters.withdrawal * float(self.typical)), 0.7)
        moves = np.full((3, 3), -starting)
        np.fill_diagonal(moves, [0, 0, math.log(1 - back)])
        moves[INSIDE, WITHDRAWN] = moves[WITHDRAWN, INSIDE] = -starting / 4
        return moves

    def idle(self, outside: Tensor, known: Ints) -> Floats:
        """The probability [T] that no operation is going on, in a whole recording."""
        h, said_idle = self.hyperparameters, known == self.phases
        allowed = np.stack([said_idle | (known < 0), ~said_idle, ~said_idle], 1)
        # A short clip has too few pictures to pay the whole price of being an operation.
        starting = min(h.starting, len(known) * min(1, h.views / float(self.typical)) / 4)
        ends = np.array([0, -starting / 2, -2 * starting])  # Many recordings are trimmed.
        moves = self.presence_transitions(starting)
        # In hindsight, outside views beside time with no operation are part of that time.
        moves[IDLE, WITHDRAWN] = moves[WITHDRAWN, IDLE] = -2 * starting
        chain = make_chain(ends, moves, ends)
        emissions = self.presence_emissions(outside)
        return forward_backward(emissions, allowed, chain)[1][:, IDLE].clip(0, 1)

    def _count(self, videos: Sequence[Ints], base: TransitionPrior | None) -> None:
        h, count = self.hyperparameters, self.phases
        first, last = np.full((2, count), 0 if base else h.unseen_end, float)
        following = (0 if base else h.unseen) * (1 - np.eye(count))
        logs, visits = np.zeros((2, count))
        # A few marked seconds say little of order and length, so the weights are squared.
        weights = sample_weights(videos, count, adopted=bool(base)) ** 2
        for labels, weight in zip(videos, weights, strict=True):
            for operation in _operations(labels, count) if weight else ():
                phases, lengths, opens, closes = _visits(operation)
                # A clip of one phase is no whole operation, and its edges cut that phase off.
                own = weight * (h.unseen if opens and closes and len(phases) == 1 else 1)
                first[phases[0]] += own * opens
                last[phases[-1]] += own * closes
                np.add.at(following, (phases[:-1], phases[1:]), own)
                np.add.at(visits, phases, own)
                np.add.at(logs, phases, own * np.log(lengths))
        if base:
            old = {name: each.double().numpy(force=True) for name, each in base.named_buffers()}
            before = old["share"] / old["length"]
            before = h.adopted * before / before.max()
            first += h.adopted * old["first"]
            following += before[:, None] * old["following"]
            last += before * base.ending.numpy(force=True)
            typical = (logs.sum() + before.sum() * np.log(old["typical"])) / (visits + before).sum()
            visits += before
            length = np.exp((logs + before * np.log(old["length"])) / visits)
        elif visits.any():
            typical = logs.sum() / visits.sum()
            length = np.exp((logs + typical) / (visits + 1))  # One visit says little of a length.
            visits += h.unseen
        else:
            raise UserError("the annotations mark only time with no operation. Annotate a phase.")
        values = {
            "first": first / first.sum(),
            # Ending is one way to leave a phase, so a last one seldom leads to another.
            "following": following / (following.sum(axis=1) + last)[:, None],
            "length": length,
            "share": length * visits / (length @ visits),
            "typical": np.exp(typical),
        }
        self.load_state_dict({name: torch.as_tensor(value) for name, value in values.items()})


def _operations(labels: Ints, idle: int) -> list[Ints]:
    """Another begins where the first phase comes back after time with no operation."""
    active = np.flatnonzero(labels != idle)
    known = active[labels[active] >= 0]
    phases, paused = labels[known], np.diff(np.cumsum(labels == idle)[known]) > 0
    anew = known[1:][paused & (phases[1:] == phases[0]) & (phases[:-1] != phases[0])]
    return np.split(labels[active], active.searchsorted(anew))


def _visits(labels: Ints) -> tuple[Ints, Ints, bool, bool]:
    """An operation's phases in turn and their lengths, and whether its start and end are shown.

    A gap between two phases is shared between them.
    """
    known = np.flatnonzero(labels >= 0)
    changes = np.flatnonzero(np.diff(labels[known]))
    near = max(NEAR * len(labels), np.diff(known).max(initial=0))
    opens, closes = known[0] <= near, len(labels) - known[-1] <= near + 1
    start, stop = 0 if opens else known[0], len(labels) if closes else known[-1] + 1
    lengths = np.diff(np.r_[start, (known[changes] + known[changes + 1] + 1) // 2, stop])
    return labels[known[np.r_[0, changes + 1]]], lengths, opens, closes
