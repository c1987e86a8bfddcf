"""A linear-chain CRF with pytorch-crf's interface, compiled recursions and partial labels."""

import math
from typing import Any

import numpy as np
import torch
import torchcrf
from torch import Tensor
from torch.autograd.function import once_differentiable

from surgphase.models.crf.recursions import Bools, Floats, forward_backward, make_chain, viterbi

NO_PATH = "no tag sequence is possible: every one has a score of -inf"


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
        lengths = self._lengths(emissions, mask, tags)
        if tags.is_floating_point():
            raise ValueError(f"tags must be integers, got {tags.dtype}")
        indices = self._by_sequence(tags).numpy(force=True)
        allowed = np.zeros((*indices.shape, self.num_tags), np.bool_)
        for row, length in enumerate(lengths):
            path = indices[row, :length].astype(np.int64, copy=False)
            if path.min() < 0 or path.max() >= self.num_tags:
                raise ValueError(
                    f"tags must be from 0 to {self.num_tags - 1}, got {path.min()} to {path.max()}"
                )
            allowed[row, np.arange(length), path] = True
        return self._log_likelihood(emissions, allowed, lengths, reduction)

    def partial_log_likelihood(
        self, emissions: Tensor, allowed: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """The log-probability that every step takes one of its allowed tags.

        `allowed` is bool, shaped like `emissions`; an unannotated step allows every tag. A
        sequence that no allowed path can explain gives -inf and adds nothing to the gradient.
        """
        lengths = self._lengths(emissions, mask)
        if allowed.shape != emissions.shape or allowed.dtype != torch.bool:
            raise ValueError(
                f"allowed must be a bool tensor of shape {tuple(emissions.shape)}, "
                f"got {allowed.dtype} of shape {tuple(allowed.shape)}"
            )
        choices = np.ascontiguousarray(self._by_sequence(allowed).numpy(force=True))
        if not all(choices[row, :n].any(axis=1).all() for row, n in enumerate(lengths)):
            raise ValueError("every step must allow a tag; an unannotated step allows them all")
        return self._log_likelihood(emissions, choices, lengths, reduction)

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """The likeliest tags of each sequence, by the Viterbi algorithm."""
        sequences, parameters = self._checked_scores(emissions, mask)
        paths = []
        for sequence in sequences:
            possible, path = viterbi(sequence, *parameters)
            if not possible:
                raise ValueError(NO_PATH)
            paths.append(path.tolist())
        return paths

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each tag's probability at each step, shaped like `emissions`, without gradient.

        Padding gets zeros.
        """
        sequences, parameters = self._checked_scores(emissions, mask)
        chain = make_chain(*parameters)
        result = torch.zeros(emissions.shape, dtype=self._result_type(emissions), device="cpu")
        for row, sequence in zip(self._by_sequence(result), sequences, strict=True):
            anything = np.ones(sequence.shape, np.bool_)
            log_total, marginals, _ = forward_backward(sequence, anything, chain, True)
            if log_total == -math.inf:
                raise ValueError(NO_PATH)
            row[: len(sequence)] = torch.from_numpy(marginals.clip(max=1.0))
        return result.to(emissions.device)

    def _log_likelihood(
        self, emissions: Tensor, allowed: Bools, lengths: list[int], reduction: str
    ) -> Tensor:
        if reduction not in ("none", "sum", "mean", "token_mean"):
            raise ValueError(f"invalid reduction: {reduction}")
        scores = (self._by_sequence(emissions), *self._chain_parameters())
        backward = torch.is_grad_enabled() and any(score.requires_grad for score in scores)
        each: Tensor = _LogLikelihood.apply(
            allowed, lengths, backward, self._result_type(emissions), *scores
        )
        if reduction == "none":
            return each
        if reduction == "sum":
            return each.sum()
        return each.mean() if reduction == "mean" else each.sum() / sum(lengths)

    def _lengths(
        self, emissions: Tensor, mask: Tensor | None, tags: Tensor | None = None
    ) -> list[int]:
        """Check the arguments, and count each sequence's steps."""
        if emissions.dim() == 3 and self._by_sequence(emissions).shape[1] == 0:
            raise ValueError("emissions must have at least one timestep")
        self._validate(emissions, tags=tags, mask=mask)
        batch, steps, _ = self._by_sequence(emissions).shape
        if mask is None:
            return [steps] * batch
        on = self._by_sequence(mask).bool().numpy(force=True)
        if (on[:, 1:] > on[:, :-1]).any():
            raise ValueError(
                "mask must not have holes: it marks padding at the end of a sequence; "
                "use partial_log_likelihood for steps without a tag"
            )
        return [int(length) for length in on.sum(axis=1)]

    def _checked_scores(
        self, emissions: Tensor, mask: Tensor | None
    ) -> tuple[list[Floats], list[Floats]]:
        """Each sequence's emissions, and the parameters, as arrays fit to decode."""
        lengths = self._lengths(emissions, mask)
        padded = _array(self._by_sequence(emissions))
        sequences = [padded[row, :length] for row, length in enumerate(lengths)]
        parameters = [_array(parameter) for parameter in self._chain_parameters()]
        if not _are_scores(*sequences, *parameters):
            raise ValueError("emissions and transitions must not hold NaN or +inf")
        return sequences, parameters

    def _chain_parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.start_transitions, self.transitions, self.end_transitions

    def _by_sequence(self, tensor: Tensor) -> Tensor:
        return tensor if self.batch_first else tensor.transpose(0, 1)

    def _result_type(self, emissions: Tensor) -> torch.dtype:
        wide = torch.float64 in (emissions.dtype, self.transitions.dtype)
        return torch.float64 if wide else torch.float32


class _LogLikelihood(torch.autograd.Function):
    """log Z(allowed paths) - log Z(all paths). Its gradient is their expected counts' difference.

    A NaN or +inf score gives a NaN loss and gradient, as it would in any torch loss.
    """

    @staticmethod
    def forward(
        ctx: Any,
        allowed: Bools,
        lengths: list[int],
        backward: bool,
        dtype: torch.dtype,
        *scores: Tensor,
    ) -> Tensor:
        emissions, *parameters = arrays = [_array(score) for score in scores]
        chain = make_chain(*parameters)
        values = np.empty(len(lengths))
        gradients = [np.zeros(emissions.shape)]
        gradients += [np.zeros((len(lengths), *array.shape)) for array in arrays[1:]]
        d_emissions, d_start, d_transitions, d_end = gradients
        for row, length in enumerate(lengths):
            sequence = emissions[row, :length]
            if not _are_scores(sequence, *parameters):
                for array in (values, *gradients):
                    array[row] = math.nan
                continue
            values[row], marginals, counts = forward_backward(
                sequence, allowed[row, :length], chain, backward
            )
            if values[row] == -math.inf:
                continue
            log_total, all_marginals, all_counts = forward_backward(
                sequence, np.ones(sequence.shape, np.bool_), chain, backward
            )
            values[row] -= log_total
            np.subtract(marginals, all_marginals, out=d_emissions[row, :length])
            d_transitions[row] = counts - all_counts
            d_start[row], d_end[row] = d_emissions[row, 0], d_emissions[row, length - 1]
        ctx.gradients = gradients
        ctx.kinds = [(score.device, score.dtype) for score in scores]
        return torch.from_numpy(values).to(scores[0].device, dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        weights = _array(upstream)
        d_emissions, *d_parameters = ctx.gradients
        gradients = [d_emissions * weights[:, None, None]]
        gradients += [np.einsum("b,b...->...", weights, each) for each in d_parameters]
        tensors = [
            torch.from_numpy(gradient).to(*kind)
            for gradient, kind in zip(gradients, ctx.kinds, strict=True)
        ]
        return None, None, None, None, *tensors


def _array(tensor: Tensor) -> Floats:
    return np.ascontiguousarray(tensor.detach().cpu().double().numpy())


def _are_scores(*arrays: Floats) -> bool:
    """False if any value is NaN or +inf."""
    return all(array.max() < math.inf for array in arrays)
