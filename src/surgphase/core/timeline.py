"""The phases of one operation over time, and several such timelines held against each other."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from surgphase.core.tables import csv_text

UNLABELLED = -1
NO_OPERATION = "no operation"  # The label of time that has no phase

Source = Literal["manual", "reviewed", "teacher", "student", "arst"]


@dataclass(frozen=True)
class Segment:
    """One phase over `[start, end)`, in seconds from the first frame."""

    start: float
    end: float
    phase: str
    confidence: float = 1.0
    source: Source = "manual"


@dataclass(frozen=True)
class Timeline:
    """Segments in order, none empty or overlapping. Time between them has no label."""

    segments: tuple[Segment, ...] = ()
    idle: tuple[Segment, ...] = ()
    """Where a person says that there is no phase. Their `phase` is `NO_OPERATION`."""

    def __post_init__(self) -> None:
        if any(not segment.start < segment.end for segment in (*self.segments, *self.idle)):
            raise ValueError("a segment must end after it starts")
        for segments in (self.segments, self.stated):
            if any(first.end > second.start for first, second in pairwise(segments)):
                raise ValueError("segments must be in order and must not overlap")

    @classmethod
    def of(cls, segments: Iterable[Segment]) -> Self:
        """From segments in order, of phases and of `NO_OPERATION` alike."""
        stated = list(segments)
        return cls(
            tuple(each for each in stated if each.phase != NO_OPERATION),
            tuple(each for each in stated if each.phase == NO_OPERATION),
        )

    @property
    def stated(self) -> list[Segment]:
        """`segments` and `idle` together, in order."""
        return sorted((*self.segments, *self.idle), key=lambda each: each.start)

    @classmethod
    def from_samples(
        cls,
        indices: NDArray[np.int64],
        confidence: NDArray[np.float64],
        *,
        phases: Sequence[str],
        fps: float,
        duration: float,
        source: Source,
    ) -> Self:
        """Join runs of equal samples. Sample k holds from k / fps, the last until `duration`.

        The index after the last phase's stands for no operation, which gets no segment.
        """
        edges = [0, *(np.flatnonzero(np.diff(indices)) + 1).tolist(), len(indices)]
        return cls(
            tuple(
                Segment(
                    first / fps,
                    duration if stop == len(indices) else stop / fps,
                    phases[indices[first]],
                    float(confidence[first:stop].mean()),
                    source,
                )
                for first, stop in pairwise(edges)
                if indices[first] < len(phases)
            )
        )

    def indices_at(self, times: NDArray[np.float64], phases: Sequence[str]) -> NDArray[np.int64]:
        """The index in `phases` of the phase at each of the ascending `times`, or `UNLABELLED`."""
        indices = np.full(len(times), UNLABELLED, dtype=np.int64)
        for segment in self.segments:
            first, stop = np.searchsorted(times, [segment.start, segment.end])
            indices[first:stop] = phases.index(segment.phase)
        return indices

    def states_at(self, times: NDArray[np.float64], phases: Sequence[str]) -> NDArray[np.int64]:
        """As `indices_at`, with `len(phases)` where there is said to be no operation."""
        idle = Timeline(self.idle).indices_at(times, [NO_OPERATION]) != UNLABELLED
        return np.where(idle, len(phases), self.indices_at(times, phases))

    def sampled(self, samples: int, fps: float, phases: Sequence[str]) -> NDArray[np.int64]:
        """`states_at` the samples' times.

        A phase that lies between two samples labels the nearer one, unless that has a label. So a
        click counts at any rate.
        """
        times = np.arange(samples) / fps
        states = self.states_at(times, phases)
        for each in self.segments:
            first, stop = np.searchsorted(times, [each.start, each.end])
            nearest = min(round((each.start + each.end) / 2 * fps), samples - 1)
            if first == stop and states[nearest] == UNLABELLED:
                states[nearest] = phases.index(each.phase)
        return states

    def over(self, predicted: Timeline) -> Timeline:
        """These segments, with the time that they leave open filled from `predicted`."""
        edges = [-np.inf, *(t for s in self.stated for t in (s.start, s.end)), np.inf]
        filling = [
            replace(each, start=max(each.start, start), end=min(each.end, end))
            for start, end in zip(edges[::2], edges[1::2], strict=True)
            if start < end
            for each in predicted.stated
            if each.start < end and start < each.end
        ]
        return Timeline.of(sorted([*self.stated, *filling], key=lambda s: s.start))


def clock(seconds: float) -> str:
    """`1:02:03`, or `2:03.5` where tenths matter."""
    minutes, rest = divmod(round(seconds, 1), 60)
    lead = f"{minutes // 60:.0f}:{minutes % 60:02.0f}" if minutes >= 60 else f"{minutes:.0f}"
    return f"{lead}:{rest:04.1f}".removesuffix(".0")


class Stretch(NamedTuple):
    start: float
    end: float

    def __str__(self) -> str:
        return f"{clock(self.start)} to {clock(self.end)}"


def pieces(*layers: Sequence[Segment]) -> Iterator[tuple[Stretch, list[list[Segment]]]]:
    """Each stretch between two edges, with each layer's segments that cover it.

    A layer's segments may overlap, and come in any order.
    """
    waiting = [sorted(layer, key=lambda each: -each.start) for layer in layers]
    covering: list[list[Segment]] = [[] for _ in layers]
    edges = {time for layer in layers for each in layer for time in (each.start, each.end)}
    for start, end in pairwise(sorted(edges)):
        for later, now in zip(waiting, covering, strict=True):
            while later and later[-1].start <= start:
                now.append(later.pop())
        covering = [[each for each in now if each.end > start] for now in covering]
        yield Stretch(start, end), [list(now) for now in covering]


def during(segment: Segment, stretch: Stretch) -> Segment:
    return replace(segment, start=stretch.start, end=stretch.end)


def joined(segments: Iterable[Segment]) -> Timeline:
    """Of segments in order. Those that touch and are otherwise equal become one."""
    runs: list[Segment] = []
    for segment in segments:
        last = runs[-1] if runs else None
        if last and during(last, Stretch(last.end, segment.end)) == segment:
            runs[-1] = replace(last, end=segment.end)
        else:
            runs.append(segment)
    return Timeline.of(runs)


def merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    """In order. Those that touch or overlap become one."""
    runs: list[Stretch] = []
    for start, end in sorted(stretches):
        if runs and start <= runs[-1].end:
            runs[-1] = Stretch(runs[-1].start, max(end, runs[-1].end))
        else:
            runs.append(Stretch(start, end))
    return runs


def listed(stretches: Iterable[Stretch], most: int = 3) -> str:
    """Stretches in order, for a message."""
    runs = joined(Segment(*each, "") for each in stretches).segments
    texts = [str(Stretch(each.start, each.end)) for each in runs]
    return ", ".join(texts[:most]) + (f" and {len(runs) - most} more" if runs[most:] else "")


def timeline_csv(timeline: Timeline, *, source: bool) -> str:
    """`start,end,phase,confidence[,source]`, to the millisecond."""
    header = ["start", "end", "phase", "confidence", "source"][: 5 if source else 4]
    rows = (
        [_decimal(s.start), _decimal(s.end), s.phase, _decimal(s.confidence), s.source]
        for s in timeline.segments
    )
    return csv_text(header, (row[: len(header)] for row in rows if row[0] != row[1]))


def _decimal(number: float) -> str:
    return f"{number:.3f}".rstrip("0").rstrip(".")
