"""Between an operation's timeline and the phases of its samples."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from surgphase.archive.operations import Operation
from surgphase.config.params import Params
from surgphase.core.timeline import Source, Timeline
from surgphase.inference.segmentation import Segmenter
from surgphase.pipeline.manifests import MiniSet


def segmenter(operation: Operation, params: Params) -> Segmenter:
    return Segmenter(params.phases, params.video.fps, operation.duration, operation.timeline)


def sample_labels(operation: Operation, samples: int, params: Params) -> NDArray[np.int64]:
    return segmenter(operation, params).known(samples)


def as_timeline(
    prediction: tuple[NDArray[np.int64], NDArray[np.float64]],
    operation: Operation,
    params: Params,
    source: Source,
) -> Timeline:
    """The prediction alone, without the operation's own timeline."""
    return segmenter(replace(operation, timeline=None), params).timeline(prediction, source)


def manual_part(operation: Operation) -> Timeline:
    """What may be scored against. Reviewed labels began as the teacher's, and would flatter it."""
    stated = operation.timeline.stated if operation.timeline else []
    return Timeline.of(each for each in stated if each.source == "manual")


def scorable(miniset: MiniSet) -> list[int]:
    """The indices of the training videos that folds hold out.

    They have manual labels, which have not reached the features through fine-tuning.
    """
    return [
        i
        for i, each in enumerate(miniset.train)
        if manual_part(each).segments and each.id not in miniset.tuned_on
    ]
