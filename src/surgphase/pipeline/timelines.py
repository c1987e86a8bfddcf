"""Between an operation's timeline and the phases of its samples."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from surgphase.archive.operations import Operation
from surgphase.config.params import Params
from surgphase.core.timeline import Segment, Source, Timeline
from surgphase.pipeline.manifests import MiniSet


def sample_labels(operation: Operation, samples: int, params: Params) -> NDArray[np.int64]:
    """Each sample's index in `params.phases`, their number for no operation, or -1."""
    times = np.arange(samples) / params.video.fps
    return (operation.timeline or Timeline()).states_at(times, params.phases)


def as_timeline(
    prediction: tuple[NDArray[np.int64], NDArray[np.float64]],
    operation: Operation,
    params: Params,
    source: Source,
) -> Timeline:
    return Timeline.from_samples(
        *prediction,
        phases=params.phases,
        fps=params.video.fps,
        duration=operation.duration,
        source=source,
    )


def completed(
    prediction: tuple[NDArray[np.int64], NDArray[np.float64]],
    operation: Operation,
    params: Params,
    source: Source,
) -> Timeline:
    """The operation's timeline with its gaps filled, each as confident as its own samples."""
    confidence = prediction[1]
    times = np.arange(len(confidence)) / params.video.fps

    def own(segment: Segment) -> Segment:
        first, stop = np.searchsorted(times, [segment.start, segment.end])
        if segment.source != source or first == stop:
            return segment
        return replace(segment, confidence=float(confidence[first:stop].mean()))

    filled = (operation.timeline or Timeline()).over(
        as_timeline(prediction, operation, params, source)
    )
    return Timeline(tuple(map(own, filled.segments)))


def manual_part(operation: Operation) -> Timeline:
    """What may be scored against. Reviewed labels began as the teacher's, and would flatter it."""
    stated = operation.timeline.stated if operation.timeline else []
    return Timeline.of(each for each in stated if each.source == "manual")


def scorable(miniset: MiniSet) -> list[int]:
    """The indices of the training videos that folds hold out: those with manual labels."""
    return [i for i, each in enumerate(miniset.train) if manual_part(each).segments]
