"""How long the phases take: across the archive, in unusual operations, and by group."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

import numpy as np
from scipy.special import stdtrit

from surgphase.audit import inference
from surgphase.audit.design import Stratum
from surgphase.audit.inference import Duration, Mean, corrected_mean, plain_mean, ratio_bounds
from surgphase.pipeline.manifests import Labelled
from surgphase.report.cases import CaseRow, column_titles, is_numeric
from surgphase.report.charts import FEWEST

FENCE = 1.5  # Tukey's, in interquartile ranges
UNUSUAL = 2  # Times the median, or a part of it. Like operations would give very close fences.
MOST_GROUPS = 12
UNEVEN = 0.2  # Groups are labelled differently if the machine's shares of them differ by this much.


@dataclass(frozen=True)
class Spread:
    """One phase's seconds, over the operations that have it and count."""

    counted: int
    left_out: Counter[str]  # By reason
    quantiles: list[float]  # At 5, 25, 50, 75 and 95%. Empty if none counts.

    def is_unusual(self, seconds: float) -> bool:
        """Short phases are judged by their logarithm, since no time is less than zero."""
        if self.counted <= FEWEST:
            return False
        _, first, middle, third, _ = self.quantiles
        longest = max(third + FENCE * (third - first), UNUSUAL * middle)
        shortest = min(first * (first / third) ** FENCE, middle / UNUSUAL)
        return not shortest <= seconds <= longest


def spreads(cases: Sequence[CaseRow], phases: Sequence[str]) -> dict[str, Spread]:
    def spread(phase: str) -> Spread:
        rows = [row for row in cases if phase in row.seconds]
        seconds = [row.seconds[phase] for row in rows if not row.exclusion(phase)]
        reasons = Counter(filter(None, (row.exclusion(phase) for row in rows)))
        quantiles = np.percentile(seconds, [5, 25, 50, 75, 95]).tolist() if seconds else []
        return Spread(len(seconds), reasons, quantiles)

    return {phase: spread(phase) for phase in phases}


@dataclass(frozen=True)
class Outlier:
    row: CaseRow
    phase: str
    seconds: float
    ratio: float  # To the median
    exclusion: str  # Why the figures leave it out, if they do


def outliers(cases: Sequence[CaseRow], by_phase: dict[str, Spread]) -> list[Outlier]:
    """The farthest from their median first, by seconds.

    Of those that are left out, only long ones in familiar videos mean anything.
    """
    found = [
        Outlier(row, phase, seconds, seconds / by_phase[phase].quantiles[2], row.exclusion(phase))
        for row in cases
        for phase, seconds in row.seconds.items()
        if by_phase[phase].is_unusual(seconds) and row.exclusion(phase) != "unfamiliar"
    ]
    kept = [each for each in found if each.ratio > 1 or not each.exclusion]
    return sorted(kept, key=lambda each: -abs(each.seconds - each.seconds / each.ratio))


@dataclass(frozen=True)
class Agreement:
    """Bland and Altman's figures for the machine's duration less the true one, in seconds."""

    pairs: list[tuple[float, float]]  # The true one, and the machine's
    bias: float
    deviation: float

    @property
    def limits(self) -> tuple[float, float]:
        """Between which another operation's error lies, 19 times in 20."""
        count = len(self.pairs)
        margin = float(stdtrit(count - 1, 0.975)) * self.deviation * (1 + 1 / count) ** 0.5
        return self.bias - margin, self.bias + margin


@dataclass(frozen=True)
class Group:
    name: str
    counted: int
    mean: Mean | None  # None if no operation counts
    others: Mean | None = None  # That of the other groups together, if it has a like basis

    @property
    def ratio(self) -> float | None:
        return self.mean.value / self.others.value if self.mean and self.others else None

    @property
    def ratio_bounds(self) -> tuple[float, float] | None:
        return self.mean and self.others and ratio_bounds(self.mean, self.others)


@dataclass(frozen=True)
class Comparison:
    """By one of the user's columns."""

    phases: dict[str, list[Group]]  # Empty if it forms no groups
    remark: str  # Why it forms none, or else how they differ in their labelling


class Means:
    """An operation that lacks a phase counts with zero, unless its recording is cut."""

    def __init__(self, cases: Sequence[CaseRow], strata: Sequence[Stratum[Labelled]]) -> None:
        self._cases, self._weights = cases, dict[str, float]()
        self._covered = {v.entry.name for each in strata if each.answered for v in each.videos}
        for each in strata:
            for video in each.answered:
                self._weights[video.entry.name] = len(each.videos) / len(each.answered)

    def overall(self, phase: str) -> Group:
        return self._group("", self._cases, phase)

    def agreement(self, phase: str) -> Agreement | None:
        every = self._durations(self._cases, phase)
        pairs = [(each.true, each.labelled) for each in every if each.true is not None]
        errors = [said - true for true, said in pairs]
        enough = len(pairs) >= inference.FEWEST
        return Agreement(pairs, fmean(errors), stdev(errors)) if enough else None

    def comparisons(self, phases: Sequence[str]) -> dict[str, Comparison]:
        """A row of `data/videos.csv` cannot describe several operations, so those have no group."""
        single = [row for row in self._cases if "several_operations" not in row.case.flags]
        found = {}
        for title in column_titles(self._cases):
            groups, reason = _groups([row for row in single if row.columns.get(title)], title)
            by_phase = {phase: self._compare(groups, phase) for phase in phases if groups}
            found[title] = Comparison(by_phase, reason or _unevenness(groups))
        return found

    def _compare(self, groups: dict[str, list[CaseRow]], phase: str) -> list[Group]:
        def compared(name: str) -> Group:
            rest = [row for other in groups if other != name for row in groups[other]]
            own, others = self._group(name, groups[name], phase), self._group("", rest, phase).mean
            # A corrected mean over an uncorrected one would pass the machine's bias for a finding.
            bases = {each.basis for each in (own.mean, others) if each}
            like = others and others.value and bases != {"audit", "machine"}
            return Group(name, own.counted, own.mean, others if like else None)

        return [compared(name) for name in groups]

    def _group(self, name: str, cases: Sequence[CaseRow], phase: str) -> Group:
        if not (counted := [row for row in cases if not row.exclusion(phase)]):
            return Group(name, 0, None)
        seconds = [row.seconds.get(phase, 0.0) for row in counted]
        mean = plain_mean(seconds, [row.machine for row in counted])
        if mean.basis == "machine":
            mean = corrected_mean(self._durations(counted, phase)) or mean
        return Group(name, len(counted), mean)

    def _durations(self, cases: Sequence[CaseRow], phase: str) -> list[Duration]:
        """People correct the worst labels, so what could be drawn counts as the machine had it."""

        def duration(row: CaseRow) -> Duration:
            seconds, weight = row.seconds.get(phase, 0.0), self._weights.get(row.name)
            if row.name not in self._covered:
                return Duration(seconds, row.machine)
            return Duration(row.unaided.get(phase, 0.0), 1, True, weight and seconds, weight or 1)

        return [duration(row) for row in cases if not row.exclusion(phase)]


def _groups(cases: Sequence[CaseRow], title: str) -> tuple[dict[str, list[CaseRow]], str]:
    """By value in any letter case, or why there are none. Many numbers are halved at the median."""
    by_value = defaultdict(list)
    for row in cases:
        by_value[row.columns[title].casefold()].append(row)
    largest = sorted(by_value.values(), key=len, reverse=True)
    if len(largest) < 2:
        alike = "it has the same value wherever it is filled in"
        return {}, alike if largest else "it is empty for every recording of a single operation"
    if is_numeric(cases, title) and len(by_value) > min(MOST_GROUPS, len(cases) / 2):
        numbers = [float(row.columns[title]) for row in cases]
        middle, halves = median(numbers), defaultdict(list)
        for number, row in sorted(zip(numbers, cases, strict=True), key=lambda each: each[0]):
            halves[f"{'up to' if number <= middle else 'over'} {middle:.10g}"].append(row)
        return (halves, "") if len(halves) > 1 else ({}, "most operations have its highest value")
    # Identifiers, dates and notes form no groups, and do not belong on the page.
    if 2 * sum(len(rows) for rows in largest if len(rows) > 1) <= len(cases):
        return {}, "half of its values or more occur only once, as names and dates do"
    named = dict(sorted((rows[0].columns[title], rows) for rows in largest[:MOST_GROUPS]))
    rest = [row for rows in largest[MOST_GROUPS:] for row in rows]
    return named | ({f"The other {len(largest) - MOST_GROUPS} values": rest} if rest else {}), ""


def _unevenness(groups: dict[str, list[CaseRow]]) -> str:
    """Audited operations were drawn by chance, and count as the machine's."""
    (least, first), *_, (most, last) = sorted(
        (fmean(row.video.entry.operation.drawn or row.machine for row in rows), name)
        for name, rows in groups.items()
    )
    shares = f"The machine labelled {most:.0%} of “{last}”, and {least:.0%} of “{first}”."
    return shares if most - least > UNEVEN else ""
