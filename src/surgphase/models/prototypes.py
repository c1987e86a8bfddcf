"""A phase's prototype: how it differs from the other phases of the same operation.

Patients, light and towers differ more than phases do. So each operation is centred and whitened by
its own statistics before it is compared with another.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Operation(NamedTuple):
    """The inside views of one operation."""

    whitened: Tensor  # [T, 2 * features]: the features, then their change from sample to sample
    features: Tensor  # [T, features]


class Prototypes(NamedTuple):
    contrasts: Tensor  # [phases, 2 * features]: zero for a phase that was not seen
    trends: Tensor  # [phases, 2 * features]: its length is the share that operations agree on
    means: Tensor  # [phases, features]: not centred


def whiten(features: Tensor, shrinkage: float) -> Operation:
    change = torch.gradient(features, dim=0)[0] if len(features) > 1 else features
    return Operation(torch.cat([_zca(x, shrinkage) for x in (features, change)], 1), features)


def _zca(x: Tensor, shrinkage: float) -> Tensor:
    """(x - mean) (covariance + shrinkage I) ** -1/2, with the mean variance as the unit."""
    x = x - x.mean(0)
    x = x / x.square().mean().sqrt().clamp(min=1e-20)
    # The two Gram matrices share their eigenvalues, so the smaller one is decomposed.
    wide = x if len(x) < x.shape[1] else x.T
    variances, axes = torch.linalg.eigh(wide @ wide.T / len(x) + shrinkage * torch.eye(len(wide)))
    whitened: Tensor = (axes * variances.clamp(min=shrinkage).rsqrt()) @ axes.T @ wide
    return whitened if len(x) < x.shape[1] else whitened.T


def empty_statistics(features: int, phases: int) -> Tensor:
    return torch.zeros(phases, sum(_widths(features, phases)))


def statistics(operation: Operation, posterior: Tensor, saturation: float, weight: float) -> Tensor:
    """Sufficient statistics, from each sample's probability of each phase [T, phases] or zeros.

    Those of several operations add up, and come apart again. They begin with the normal equations
    of a regression of the phases' means that has an offset for each operation.
    """
    counts = posterior.sum(0)
    weights = weight * counts / (counts + saturation)  # A long phase is still one patient's.
    design = weights.diag() - weights.outer(weights) / weights.sum().clamp(min=1e-9)
    shares = (posterior / counts.clamp(min=1e-9)).T
    lengths = posterior.argmax(1).unique_consecutive(return_counts=True)[1].tolist()
    progress = torch.cat([(torch.arange(n) + 0.5) / n - 0.5 for n in lengths])
    weighted = weights[:, None] * shares
    trends = (weighted * progress) @ operation.whitened
    parts = [design, design @ shares @ operation.whitened, trends, trends.square().sum(1, True)]
    return torch.cat([*parts, weighted @ operation.features, weights[:, None]], 1)


def solve(total: Tensor, features: int, seen: Tensor) -> Prototypes:
    """From a sum of `statistics`, and which phases [phases] have had an example."""
    parts = total.double().split(_widths(features, len(total)), 1)
    design, contrasts, trends, squares, sums, weights = parts
    ridge = 1e-4 * design.diagonal().mean() + 1e-12
    contrasts = torch.linalg.solve(design + ridge * torch.eye(len(design)), contrasts)
    contrasts = (contrasts - contrasts[seen].mean(0)) * seen[:, None]
    agreed = (1 - squares / trends.square().sum(1, True).clamp(min=1e-12)).clamp(0, 1).sqrt()
    means = sums / weights.clamp(min=1e-9)
    return Prototypes(contrasts.float(), (agreed * F.normalize(trends)).float(), means.float())


def _widths(features: int, phases: int) -> list[int]:
    return [phases, 2 * features, 2 * features, 1, features, 1]
