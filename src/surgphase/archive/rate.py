"""What `video.fps: auto` stands for: one even rate that suits the procedure."""

import math
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from surgphase.archive.operations import Operation
from surgphase.config.params import USUAL_FPS, Params, settled_rate
from surgphase.core.timeline import NO_OPERATION, Timeline

RATES = (0.25, 0.5, 1.0, 2.0)
SAMPLES = 32  # The least that the typical phase gets, if any rate gives it so many


def at_next_rate(params: Params, operations: Iterable[Operation]) -> Params:
    """The settings at the rate that a run on these videos takes.

    The first run settles it. Another rate would embed the archive again, so no label changes it.
    """
    if not params.auto_fps or params.start_from:
        return params
    return params.at_fps(settled_rate() or suitable_rate(operations) or USUAL_FPS)


def suitable_rate(operations: Iterable[Operation]) -> float | None:
    """By the training videos' annotations. None without evidence."""
    typical = typical_phase(each for each in operations if each.split == "train")
    return typical and next((rate for rate in RATES if typical * rate >= SAMPLES), RATES[-1])


def typical_phase(operations: Iterable[Operation]) -> float | None:
    """The geometric mean of the visits' seconds, by the manual labels. None without evidence.

    An annotation's visits count by the share of its video that it labels. One that spans less
    than half of the video shows only parts of visits.
    """
    total = weights = 0.0
    for operation in operations:
        stated = operation.timeline.stated if operation.timeline else []
        manual = Timeline.of(each for each in stated if each.source == "manual")
        several = len({each.phase for each in manual.segments}) > 1
        if several and manual.stated[-1].end - manual.stated[0].start >= operation.duration / 2:
            visits = list(_visits(manual))
            weight = sum(each.end - each.start for each in manual.segments) / operation.duration
            total += weight * sum(map(math.log, visits))
            weights += weight * len(visits)
    return math.exp(total / weights) if weights else None


def _visits(timeline: Timeline) -> Iterator[float]:
    """The seconds of each visit to a phase. A gap is shared between its two sides."""
    stated = timeline.stated
    start = stated[0].start
    for this, following in zip_longest(stated, stated[1:]):
        if following is None or following.phase != this.phase:
            end = (this.end + following.start) / 2 if following else this.end
            if this.phase != NO_OPERATION:
                yield end - start
            start = end
