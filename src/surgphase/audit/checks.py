"""Tests of whether answers are still a random sample. People sort, delete and add rows."""

from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import bdtrc, smirnov

RARE = 0.01  # What chance gives less often than this is put down to a person.
BUNCHED = 2.5  # The same, in standard deviations
FEW = 0.1  # With no greater share unanswered, it does not matter which.
SLIVER = 0.002  # At least this share counts as corrected, so that one moment decides nothing.


def bunched[T](
    drawn: Collection[T], answered: Callable[[T], bool], *orders: Callable[[T], Any]
) -> bool:
    """Wald and Wolfowitz's runs test: whether the answered ones lie together in any such order."""
    count, some = len(drawn), sum(map(answered, drawn))
    if not 0 < some < (1 - FEW) * count:
        return False
    changes = 2 * some * (count - some) / count
    least = changes - BUNCHED * (changes * (changes - 1) / (count - 1)) ** 0.5
    sequences = (map(answered, sorted(drawn, key=order)) for order in orders)
    return any(sum(a != b for a, b in pairwise(each)) < least for each in sequences)


def uneven(places: Collection[float]) -> bool:
    """Kolmogorov and Smirnov's test of places that should be uniform from 0 to 1."""
    if not (count := len(places)):
        return False
    gap = abs(np.sort([*places]) - (np.arange(count) + 0.5) / count).max() + 0.5 / count
    return bool(2 * smirnov(count, gap) < RARE)


def aimed(hit: int, moments: int, corrected: float) -> bool:
    """The binomial test: whether corrections of this share of the time hit too many moments."""
    return bool(hit and bdtrc(hit - 1, moments, max(corrected, SLIVER)) < RARE)
