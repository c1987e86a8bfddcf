"""The figures behind the page's charts, and where their ticks and points go."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

from scipy.special import stdtrit

from surgphase.evaluation import Scored

FEWEST = 3  # Two videos can agree by chance, and then show no noise at all.


@dataclass(frozen=True)
class Axis:
    ticks: list[float]

    @classmethod
    def over(cls, values: Iterable[float], *, whole: bool = False) -> Axis:
        """At most six round ticks that enclose the values and zero."""
        low, *_, high = sorted([0, 0, *values])
        least = max((high - low or 1) / 5, 1 if whole else 0)
        power = 10 ** math.floor(math.log10(least))
        step = next(each * power for each in (1, 2, 5, 10) if each * power >= least)
        first = math.floor(low / step)
        return cls([i * step for i in range(first, max(math.ceil(high / step), first + 1) + 1)])

    def share(self, value: float) -> float:
        """0 at the first tick, and 1 at the last."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


@dataclass(frozen=True)
class LineChart:
    x: Axis
    y: Axis
    lines: Mapping[str, Sequence[tuple[float, float]]]


def line_chart(lines: Mapping[str, Sequence[tuple[float, float]]], percent: bool) -> LineChart:
    points = [point for line in lines.values() for point in line]
    heights = [100.0] if percent else [y for _, y in points]
    return LineChart(Axis.over((x for x, _ in points), whole=True), Axis.over(heights), lines)


@dataclass(frozen=True)
class Benefit:
    verdict: Literal["helped", "hurt", "noise", "too few"]
    gain: float  # In points of accuracy
    margin: float | None  # Half the width of its 95% interval
    better: int  # The videos on which the taught student is ahead


def benefit(taught: Sequence[float], alone: Sequence[float]) -> Benefit:
    """A paired t-test on the two students' accuracies, by video."""
    gains = [first - second for first, second in zip(taught, alone, strict=True)]
    gain, better = fmean(gains), sum(each > 0 for each in gains)
    if len(gains) < FEWEST:
        return Benefit("too few", gain, None, better)
    margin = float(stdtrit(len(gains) - 1, 0.975)) * stdev(gains) / math.sqrt(len(gains))
    if abs(gain) <= margin:
        return Benefit("noise", gain, margin, better)
    return Benefit("helped" if gain > 0 else "hurt", gain, margin, better)


def confusion(scored: Scored) -> dict[str, dict[str, float]]:
    """By true phase, the percent of its time that got each label."""
    totals = defaultdict[str, float](float)
    for truth, _, seconds in scored.confusion:
        totals[truth] += seconds
    shares: dict[str, dict[str, float]] = {truth: {} for truth in totals}
    for truth, predicted, seconds in scored.confusion:
        shares[truth][predicted] = 100 * seconds / totals[truth]
    return shares
