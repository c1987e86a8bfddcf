"""The stretches of the teacher's labels that a person should look at first, and why."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgphase.archive.operations import Operation
from surgphase.config.params import Params
from surgphase.core.timeline import NO_OPERATION, Segment, Timeline
from surgphase.models.priors import TransitionPrior
from surgphase.models.teacher import Labelling
from surgphase.pipeline.manifests import Doubt

SHORTEST, LONGEST = 15.0, 120.0  # Seconds. A stretch also takes in a shorter remnant beside it.
MOST = 20  # Stretches a video
FAINT = 0.05  # A smaller chance of error is worth listing only if the video has no greater.
FADING = 0.5  # A stretch ends where the doubt falls below this share of its peak.
RARE = 0.02  # A change of phase with a smaller probability is unusual.
ODD_LENGTH = 4.0  # So is a phase that lasts this many times longer or shorter than its median.


class _Span(NamedTuple):
    first: int  # Samples
    stop: int
    start: float  # Seconds
    end: float


def find_doubts(
    labelling: Labelling, operation: Operation, prior: TransitionPrior | None, params: Params
) -> list[Doubt]:
    """The most doubtful first, in the time that the operation's annotation leaves open."""
    doubt, fps = 1 - labelling.confidence, params.video.fps
    whole = Timeline((Segment(0, operation.duration, "", source="teacher"),))
    times = np.arange(len(doubt)) / fps
    free = [
        _Span(int(times.searchsorted(s.start)), int(times.searchsorted(s.end)), s.start, s.end)
        for s in (operation.timeline or Timeline()).over(whole).segments
        if s.source == "teacher"
    ]
    reasons = _Reasons(labelling, prior, [*params.phases, NO_OPERATION])
    found: list[Doubt] = []
    while len(found) < MOST and (free := [span for span in free if span.first < span.stop]):
        span = max(free, key=lambda each: doubt[each.first : each.stop].max())
        own = doubt[span.first : span.stop]
        if found and own.max() < FAINT:
            break
        first, stop = (span.first + edge for edge in _around_peak(own, fps))
        start = span.start if first == span.first else first / fps
        end = span.end if stop == span.stop else stop / fps
        found.append(Doubt(start, end, float(doubt[first:stop].mean()), reasons(first, stop)))
        free.remove(span)
        free += [_Span(span.first, first, span.start, start), _Span(stop, span.stop, end, span.end)]
    return sorted(found, key=lambda each: -each.chance)


def _around_peak(doubt: NDArray[np.float64], fps: float) -> tuple[int, int]:
    """The first sample and the one past the last, grown towards the more doubtful side."""
    shortest, longest = math.ceil(SHORTEST * fps), math.ceil(LONGEST * fps)
    first = int(doubt.argmax())
    stop, least = first + 1, FADING * doubt[first]
    while stop - first < min(longest, len(doubt)):
        before = doubt[first - 1] if first else -1
        after = doubt[stop] if stop < len(doubt) else -1
        if stop - first >= shortest and max(before, after) < least:
            break
        first, stop = (first - 1, stop) if before > after else (first, stop + 1)
    return (first if first >= shortest else 0), (
        stop if len(doubt) - stop >= shortest else len(doubt)
    )


@dataclass(frozen=True)
class _Reasons:
    labelling: Labelling
    prior: TransitionPrior | None  # A teacher without priors has counted none.
    names: Sequence[str]

    def __call__(self, first: int, stop: int) -> str:
        """About the label that holds most of the stretch's doubt, and its likeliest rival."""
        phases, confidence, marginals, *_ = self.labelling
        if self.labelling.outlying[first:stop].mean() > 0.5:
            return "the pictures are unlike those of the annotated videos"
        edges = np.r_[0, np.flatnonzero(np.diff(phases)) + 1, len(phases)]
        runs, visits = edges.searchsorted(range(first, stop), "right") - 1, phases[edges[:-1]]
        doubt = 1 - confidence[first:stop] + 1e-9
        run = int(np.bincount(runs, doubt).argmax())
        chances = doubt * (runs == run) @ marginals[first:stop]
        chances[visits[run]] = -1
        rival = int(chances.argmax())
        label, length = self.names[visits[run]], edges[run + 1] - edges[run]
        other = f"this may be {self.names[rival]} rather than {label}"
        # The changes into and out of the run, by the index of the run that each opens.
        changes = [each for each in (run, run + 1) if 0 < each < len(visits)]
        changes.sort(key=lambda each: abs(edges[each] - (first + stop) / 2))

        counted, idle = self.prior, len(self.names) - 1
        for change in changes:
            old, new = visits[change - 1], visits[change]
            if counted and max(old, new) < idle and counted.following[old, new] < RARE:
                seldom = f"{self.names[new]} seldom or never follows {self.names[old]}"
                return f"{seldom} in the annotations, and {other}"
        for change in changes:
            old, new = visits[change - 1], visits[change]
            if rival in (old, new):
                when = "later" if rival == old else "earlier"
                return f"the change from {self.names[old]} to {self.names[new]} may come {when}"
        if counted and visits[run] < idle:
            ratio = length / float(counted.length[visits[run]])
            if max(ratio, 1 / ratio) > ODD_LENGTH:
                size = "longer" if ratio > 1 else "shorter"
                return f"{label} is much {size} than in the annotations, and {other}"
        return other
