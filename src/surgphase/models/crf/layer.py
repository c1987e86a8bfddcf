"""A linear-chain CRF with pytorch-crf's interface, compiled recursions and partial labels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchcrf
from torch import Tensor
from torch.autograd.function import once_differentiable

from surgphase.models.crf.recursions import Bools, Floats, forward_backward, make_chain, viterbi


class CRF(torchcrf.CRF):  # type: ignore[misc]
    """A drop-in `torchcrf.CRF`, with marginals and a likelihood for partly annotated sequences.

    Emissions are [steps, batch, tags], or [batch, steps, tags] with `batch_first`. Tags and masks
    lack the last dimension. A mask is on for a sequence's steps and off for the padding after
    them. A score of -inf forbids a tag or a transition. The work is done on the CPU in float64,
    and results return to the emissions' device, in float32 or wider.
    """

    def forward(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """The log-likelihood of `tags`, reduced by `none`, `sum`, `mean` or `token_mean`."""
        self._validate(emissions, tags=tags)
        if tags.is_floating_point():
            raise ValueError(f"tags must be integers, got {tags.dtype}")
        allowed = torch.from_numpy(tags.numpy(force=True)[..., None] == np.arange(self.num_tags))
        return self.partial_log_likelihood(emissions, allowed, mask, reduction)

    def partial_log_likelihood(
        self, emissions: Tensor, allowed: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """The log-probability that every step takes one of its allowed tags.

        `allowed` is bool, shaped like `emissions`; an unannotated step allows every tag. A
        sequence that no allowed path can explain gives -inf and adds nothing to the gradient.
        """
        sequences = self._sequences(emissions, mask)
        if reduction not in ("none", "sum", "mean", "token_mean"):
            raise ValueError(f"invalid reduction: {reduction}")
        if allowed.shape != emissions.shape or allowed.dtype != torch.bool:
            raise ValueError(
                f"allowed must be a bool tensor of shape {tuple(emissions.shape)}, "
                f"got {allowed.dtype} of shape {tuple(allowed.shape)}"
            )
        values = torch.zeros(len(sequences), dtype=torch.float64, device="cpu")
        for row, given in enumerate(self._sequences(allowed, None)):
            choices = given[: len(sequences[row])].contiguous().numpy(force=True)
            if not choices.any(1).all():
                raise ValueError(f"every step must allow a tag from 0 to {self.num_tags - 1}")
            values[row] = _LogLikelihood.apply(choices, sequences[row], *self._chain())
        each = self._result(values, emissions)
        counts = {"sum": 1, "mean": len(each), "token_mean": sum(map(len, sequences))}
        return each if reduction == "none" else each.sum() / counts[reduction]

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """The likeliest tags of each sequence, by the Viterbi algorithm."""
        return [self._infer(viterbi, each).tolist() for each in self._sequences(emissions, mask)]

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each tag's probability at each step, shaped like `emissions`, without gradient.

        Padding gets zeros.
        """
        result = torch.zeros(emissions.shape, dtype=torch.float64, device="cpu")
        pairs = zip(self._sequences(result, mask), self._sequences(emissions, mask), strict=True)
        for rows, sequence in pairs:
            rows.copy_(torch.from_numpy(self._infer(_marginals, sequence).clip(max=1.0)))
        return self._result(result, emissions)

    def _sequences(self, scores: Tensor, mask: Tensor | None) -> list[Tensor]:
        """Each sequence's [steps, tags], without its padding. Checks both arguments."""
        batch = 0 if self.batch_first else 1
        if scores.dim() == 3 and scores.shape[1 - batch] == 0:
            raise ValueError("emissions must have at least one timestep")
        self._validate(scores, mask=mask)
        if mask is None:
            return list(scores.unbind(batch))
        on = mask.movedim(batch, 0).bool().numpy(force=True)
        if (on[:, 1:] > on[:, :-1]).any():
            raise ValueError(
                "mask must not have holes: it marks padding at the end of a sequence; "
                "use partial_log_likelihood for steps without a tag"
            )
        return [rows[:n] for rows, n in zip(scores.unbind(batch), on.sum(1), strict=True)]

    def _infer[T](self, recursion: Callable[..., tuple[float, T]], sequence: Tensor) -> T:
        """What a recursion finds beside its score."""
        if not (arrays := _arrays(sequence, *self._chain())):
            raise ValueError("emissions and transitions must not hold NaN or +inf")
        score, found = recursion(*arrays)
        if score == -math.inf:
            raise ValueError("no tag sequence is possible: every one has a score of -inf")
        return found

    def _chain(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.start_transitions, self.transitions, self.end_transitions

    def _result(self, values: Tensor, emissions: Tensor) -> Tensor:
        wide = torch.float64 in (emissions.dtype, self.transitions.dtype)
        return values.to(emissions.device, torch.float64 if wide else torch.float32)


class _LogLikelihood(torch.autograd.Function):
    """One sequence's log Z(allowed paths) - log Z(all paths).

    Its gradient is the difference of their expected counts. A NaN or +inf score gives a NaN loss
    and gradient, as it would in any torch loss.
    """

    @staticmethod
    def forward(ctx: Any, allowed: Bools, *scores: Tensor) -> Tensor:
        value, ctx.slopes = math.nan, [torch.full_like(each, math.nan) for each in scores]
        if arrays := _arrays(*scores):
            chain, anything = make_chain(*arrays[1:]), np.ones_like(allowed)
            some, every = (forward_backward(arrays[0], each, chain) for each in (allowed, anything))
            possible = some[0] > -math.inf
            value = some[0] - every[0] if possible else -math.inf
            marginals, counts = possible * (some[1] - every[1]), possible * (some[2] - every[2])
            slopes = marginals, marginals[0], counts, marginals[-1]
            for tensor, slope in zip(ctx.slopes, slopes, strict=True):
                tensor.copy_(torch.from_numpy(slope))
        return torch.tensor(value, dtype=torch.float64, device="cpu")

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(each * upstream for each in ctx.slopes)


def _marginals(emissions: Floats, *chain: Floats) -> tuple[float, Floats]:
    return forward_backward(emissions, np.ones(emissions.shape, np.bool_), make_chain(*chain))[:2]


def _arrays(*scores: Tensor) -> list[Floats]:
    """As the recursions take them. Empty if any value is NaN or +inf."""
    arrays = [each.double().contiguous().numpy(force=True) for each in scores]
    return arrays if all(each.max() < math.inf for each in arrays) else []
