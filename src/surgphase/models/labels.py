"""Labels [T]: a phase's index, the number of phases for no operation, or -1 where unknown."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional as F

WHOLE = 0.5  # An annotation with a smaller sample weight cannot stand for its video.
BROAD = 0.75  # A whole operation shows at least this share of the phases.


def coverage(labels: ArrayLike, phases: int) -> float:
    """The share of an operation's samples whose phase is known."""
    known = np.asarray(labels)
    return int(((known >= 0) & (known < phases)).sum()) / max(int((known < phases).sum()), 1)


def sample_weights(
    videos: Iterable[ArrayLike], phases: int, adopted: bool = False
) -> NDArray[np.float64]:
    """What each video's labels count for beside the fullest annotation, which counts for 1.

    A clip is fully annotated and yet shows little, so the phases in it count too. An `adopted`
    model has learnt elsewhere, and stands for a full annotation of every phase.
    """
    each = [np.asarray(labels) for labels in videos]
    shares = np.array([coverage(labels, phases) for labels in each])
    shown = np.array([np.isin(range(phases), labels).sum() for labels in each])
    breadth = (shown / shown.max(initial=phases if adopted else 1) / BROAD).clip(max=1) ** 2
    fullest = shares[breadth >= WHOLE].max(initial=1.0 if adopted else 1e-9)
    weights: NDArray[np.float64] = breadth * (shares / fullest).clip(max=1)
    return weights


def phase_labels(labels: Tensor, phases: int) -> Tensor:
    """With no operation as unknown, for the layers that choose among the phases."""
    return labels.masked_fill(labels == phases, -1)


def one_hot(labels: Tensor, phases: int) -> Tensor:
    """[T, phases], all zero where the label is no phase."""
    return F.one_hot(labels + 1, phases + 2)[:, 1:-1].float()


def allowed(labels: Tensor, phases: int, possible: Tensor | bool = True) -> Tensor:
    """Bool [T, phases]: a sample's phase where it is known, and elsewhere those `possible`."""
    given = one_hot(labels, phases).bool()
    return given | (~given.any(1, keepdim=True) & possible)
