"""A mean duration, corrected for the machine's errors by prediction-powered inference.

The method is Angelopoulos et al.'s (2023), with a variance that suits a handful of operations.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from surgphase.pipeline.estimate import NEGLIGIBLE

FEWEST = 4  # Audited operations
UNCOVERED = 1 / 3  # The greatest share of the machine's operations that no draw may have reached

type Basis = Literal["audit", "annotations", "machine"]


class Duration(NamedTuple):
    """Of one phase in one operation, in seconds."""

    labelled: float  # If it could be drawn, by the machine alone
    machine: float = 1.0  # The machine's share of those labels
    covered: bool = False  # Whether audited operations were drawn from a stratum that holds it
    true: float | None = None  # If it is audited
    weight: float = 1.0  # Then, the operations that it stands for


class Mean(NamedTuple):
    value: float
    basis: Basis
    variance: float = math.nan  # Of `value`. It is unknown without evidence.
    freedom: float = math.nan

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The 95% interval."""
        if math.isnan(self.variance):
            return None
        margin = float(stdtrit(self.freedom, 0.975)) * math.sqrt(self.variance)
        return max(self.value - margin, 0), self.value + margin


def corrected_mean(durations: Sequence[Duration]) -> Mean | None:
    """None without enough audited operations."""
    audited = [each for each in durations if each.true is not None]
    x, shares, covered = np.array([each[:3] for each in durations]).reshape(-1, 3).T
    if len(audited) < FEWEST or shares @ (1 - covered) > UNCOVERED * shares.sum():
        return None
    said, true, weights = np.array([(d.labelled, d.true, d.weight) for d in audited]).T
    count = weights.sum() ** 2 / (weights @ weights)
    errors = float(np.cov(true - said, aweights=weights))
    corrected = x + shares * np.average(true - said, weights=weights)
    chance = (corrected.var(ddof=1) + shares.mean() * errors) / len(x)
    # A few operations can all miss the rare large errors. So one more is imagined, which is as far
    # off as operations are from each other.
    errors = ((count - 1) * errors + x.var()) / count
    sampling = shares.mean() ** 2 * max(1 / count - 1 / shares.sum(), 0) * errors
    # What no draw has reached may be off by as much as it is long.
    unknown = (np.mean(x * shares * (1 - covered)) / 2) ** 2
    variance, freedom = _pooled((chance, len(x) - 1), (sampling, count), (unknown, math.inf))
    return Mean(max(float(corrected.mean()), 0), "audit", variance or math.nan, freedom)


def plain_mean(seconds: Sequence[float], machine: Sequence[float]) -> Mean:
    """Of labels as they are. Only a person's have an interval, since it knows of no errors."""
    if max(machine) > NEGLIGIBLE:
        return Mean(float(np.mean(seconds)), "machine")
    variance = np.var(seconds, ddof=1) / len(seconds) if len(seconds) > 2 else math.nan
    return Mean(float(np.mean(seconds)), "annotations", float(variance), len(seconds) - 1)


def ratio_bounds(own: Mean, others: Mean) -> tuple[float, float] | None:
    """Welch's 95% interval for the ratio of two means, on its logarithm by the delta method."""
    if not (own.bounds and others.bounds and own.value and others.value):
        return None
    variance, freedom = _pooled(*((m.variance / m.value**2, m.freedom) for m in (own, others)))
    factor = math.exp(min(float(stdtrit(freedom, 0.975)) * math.sqrt(variance), 20))
    return own.value / others.value / factor, own.value / others.value * factor


def _pooled(*parts: tuple[float, float]) -> tuple[float, float]:
    """The sum of these variances, and Satterthwaite's degrees of freedom from theirs."""
    total = float(sum(variance for variance, _ in parts))
    spread = sum(variance**2 / freedom for variance, freedom in parts)
    return total, total**2 / spread if spread else math.inf
