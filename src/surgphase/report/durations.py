"""How long the phases take: across the archive, in unusual operations, and by group."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, variance

import numpy as np
from scipy.special import stdtrit

from surgphase.core.timeline import pieces
from surgphase.pipeline.manifests import Labelled
from surgphase.report.cases import CaseRow, column_titles
from surgphase.report.charts import FEWEST
from surgphase.report.tables import is_numeric

FENCE = 1.5  # Tukey's, in interquartile ranges
UNUSUAL = 2  # Times the median, or a part of it. Like operations would give very close fences.
MOST_GROUPS = 12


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
        seconds = _counted(cases, phase)
        reasons = (row.exclusion(phase) for row in cases if phase in row.seconds)
        quantiles = np.percentile(seconds, [5, 25, 50, 75, 95]).tolist() if seconds else []
        return Spread(len(seconds), Counter(filter(None, reasons)), quantiles)

    return {phase: spread(phase) for phase in phases}


def _counted(cases: Sequence[CaseRow], phase: str) -> list[float]:
    return [r.seconds[phase] for r in cases if phase in r.seconds and not r.exclusion(phase)]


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
class DurationError:
    """By how many seconds the teacher missed a phase's time, in videos that it had not seen."""

    videos: int
    typical: float  # The median
    worst: float


def duration_errors(videos: Sequence[Labelled]) -> dict[str, DurationError]:
    """Over the videos in which either side has the phase, within the time annotated by hand."""
    errors = defaultdict(list)
    for video in videos:
        if not (video.unseen and (annotation := video.entry.operation.timeline)):
            continue
        truth = [each for each in annotation.stated if each.source == "manual"]
        if not _nearly_whole(video, sum(each.end - each.start for each in truth)):
            continue
        gaps = defaultdict[str, float](float)
        for (start, end), (true, predicted) in pieces(truth, video.unseen.segments):
            for sign, segments in ((-1, true), (1, predicted if true else [])):
                for each in segments:
                    gaps[each.phase] += sign * (end - start)
        for phase, gap in gaps.items():
            errors[phase].append(abs(gap))
    return {p: DurationError(len(each), median(each), max(each)) for p, each in errors.items()}


def _nearly_whole(video: Labelled, annotated: float) -> bool:
    """A few annotated moments tell nothing about durations."""
    return annotated >= 0.9 * sum(each.end - each.start for each in video.timeline.segments)


@dataclass(frozen=True)
class Interval:
    value: float
    bounds: tuple[float, float] | None  # 95%. None with too few operations.


@dataclass(frozen=True)
class Group:
    name: str
    counted: int
    typical: Interval | None  # The geometric mean, in seconds
    ratio: Interval | None  # To that of the other groups together

    @property
    def differs(self) -> bool:
        bounds = self.ratio and self.ratio.bounds
        return bool(bounds and not bounds[0] <= 1 <= bounds[1])


def comparisons(
    cases: Sequence[CaseRow], phases: Sequence[str]
) -> dict[str, dict[str, list[Group]]]:
    """By the user's column and by phase. A column that forms no groups has no phases.

    A row of `data/videos.csv` cannot describe several operations, so those are in no group.
    """
    single = [row for row in cases if "several_operations" not in row.case.flags]
    found = {}
    for title in column_titles(cases):
        groups = _groups([row for row in single if row.columns.get(title)], title)
        found[title] = {phase: _compare(groups, phase) for phase in phases if len(groups) > 1}
    return found


def _groups(cases: Sequence[CaseRow], title: str) -> dict[str, list[CaseRow]]:
    """By value in any letter case. Many different numbers are halved at their median."""
    by_value = defaultdict(list)
    for row in cases:
        by_value[row.columns[title].casefold()].append(row)
    if is_numeric(cases, title) and len(by_value) > min(MOST_GROUPS, len(cases) / 2):
        numbers = [float(row.columns[title]) for row in cases]
        middle, halves = median(numbers), defaultdict(list)
        for number, row in sorted(zip(numbers, cases, strict=True), key=lambda each: each[0]):
            halves[f"{'up to' if number <= middle else 'over'} {middle:.10g}"].append(row)
        return halves
    largest = sorted(by_value.values(), key=len, reverse=True)
    # Identifiers, dates and notes form no groups, and do not belong on the page.
    if 2 * sum(len(rows) for rows in largest if len(rows) > 1) <= len(cases):
        return {}
    named = sorted((rows[0].columns[title], rows) for rows in largest[:MOST_GROUPS])
    rest = [row for rows in largest[MOST_GROUPS:] for row in rows]
    return dict(named) | ({f"The other {len(largest) - MOST_GROUPS} values": rest} if rest else {})


def _compare(groups: dict[str, list[CaseRow]], phase: str) -> list[Group]:
    """Durations are skewed, so the t-intervals are taken on their logarithms."""
    logs = {name: [math.log(s) for s in _counted(rows, phase)] for name, rows in groups.items()}

    def group(name: str) -> Group:
        own, others = logs[name], [x for other in logs if other != name for x in logs[other]]
        typical = _interval(fmean(own), own) if own else None
        ratio = _interval(fmean(own) - fmean(others), own, others) if own and others else None
        return Group(name, len(own), typical, ratio)

    return [group(name) for name in logs]


def _interval(centre: float, *samples: Sequence[float]) -> Interval:
    """Around one sample's mean, or by Welch around the difference of two. Undoes the logarithm."""
    if min(map(len, samples)) < FEWEST:
        return Interval(math.exp(centre), None)
    squares = [(variance(each) / len(each), len(each) - 1) for each in samples]
    margin = 0.0
    if total := sum(square for square, _ in squares):
        freedom = 1 / sum((square / total) ** 2 / degrees for square, degrees in squares)
        margin = float(stdtrit(freedom, 0.975)) * math.sqrt(total)
    return Interval(math.exp(centre), (math.exp(centre - margin), math.exp(centre + margin)))
