"""Labels [T]: a phase's index, the number of phases for no operation, or -1 where unknown."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional as F

WHOLE = 0.5  # An annotation with a smaller sample weight cannot stand for its video.


def coverage(labels: ArrayLike, phases: int) -> float:
    """The share of an operation's samples whose phase is known."""
    known = np.asarray(labels)
    return int(((known >= 0) & (known < phases)).sum()) / max(int((known < phases).sum()), 1)


def sample_weights(
    videos: Iterable[ArrayLike], phases: int, adopted: bool = False
) -> NDArray[np.float64]:
    """What each video's labels count for beside the fullest annotation, which counts for 1.

    An `adopted` model has learnt elsewhere, and stands for a full annotation.
    """
    shares = np.array([coverage(labels, phases) for labels in videos])
    relative: NDArray[np.float64] = shares / shares.max(initial=1.0 if adopted else 1e-9)
    return relative


def phase_labels(labels: Tensor, phases: int) -> Tensor:
    """With no operation as unknown, for the layers that choose among the phases."""
    return labels.masked_fill(labels == phases, -1)


def one_hot(labels: Tensor, phases: int) -> Tensor:
    """[T, phases], all zero where the label is no phase."""
    return F.one_hot(labels + 1, phases + 2)[:, 1:-1].float()
