"""What `video.fps: auto` stands for: one even rate that suits the procedure."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import zip_longest

from pydantic import ValidationError

from surgphase.archive.operations import Operation
from surgphase.config.params import RATE, USUAL_FPS, Params
from surgphase.core.timeline import NO_OPERATION, Timeline

RATES = (0.25, 0.5, 1.0, 2.0)
SAMPLES = 32  # The least that the typical phase gets, if any rate gives it so many
MARGIN = 1.5  # A rate stays while it would suit phases that are this much longer or shorter.


def at_next_rate(params: Params, operations: Iterable[Operation]) -> Params:
    """The settings at the rate that a run on these videos takes."""
    if not params.auto_fps or params.start_from:
        return params
    last = None
    with suppress(FileNotFoundError, ValidationError):
        last = RATE.read()
    typical = typical_phase(each for each in operations if each.split == "train")
    return params.at_fps(choose_rate(typical, last))


def choose_rate(typical: float | None, last: float | None = None) -> float:
    """For a typical phase of so many seconds. Another rate than the `last` embeds all again."""

    def suiting(seconds: float) -> float:
        return next((rate for rate in RATES if seconds * rate >= SAMPLES), RATES[-1])

    if typical is None:
        return last or USUAL_FPS
    if last and suiting(typical * MARGIN) <= last <= suiting(typical / MARGIN):
        return last
    return suiting(typical)


def typical_phase(operations: Iterable[Operation]) -> float | None:
    """The geometric mean of the visits' seconds, by the manual labels. None without evidence.

    An annotation's visits count by the share of its video that it labels.
    """
    total = weights = 0.0
    for operation in operations:
        stated = operation.timeline.stated if operation.timeline else []
        manual = Timeline.of(each for each in stated if each.source == "manual")
        if len({each.phase for each in manual.segments}) > 1:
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
