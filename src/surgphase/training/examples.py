"""What temporal models learn from."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

T = TypeVar("T")

SNIPPET = 0.5  # An annotation that is worth less cannot stand for a video.


class Example(NamedTuple):
    """One video. Its features are fetched when needed, so that memory never holds an archive."""

    features: Callable[[], Tensor]  # [T, features]
    labels: Tensor  # [T]: phase indices, their number for no operation, -1 where unknown
    manual: bool = True  # Whether a person gave any of the phases
    truth: Tensor | None = None  # [T]: the manual labels alone, where `labels` may hold others

    @property
    def scorable(self) -> Tensor:
        """What a manual example's predictions may be judged against."""
        return self.labels if self.truth is None else self.truth


def sample_weights(videos: Iterable[ArrayLike]) -> NDArray[np.float64]:
    """What each video's labels count for, in videos: 1 for the fullest annotation."""
    coverage = np.array([(np.asarray(labels) >= 0).mean() for labels in videos])
    relative: NDArray[np.float64] = coverage / coverage.max()
    return relative


def folds(
    items: Sequence[T], most: int, among: Sequence[T] | None = None
) -> list[tuple[list[T], list[T]]]:
    """(training, held out) for each fold. Only those `among` the items are ever held out.

    None if there are not two of them, or two folds.
    """
    among = items if among is None else among
    count = min(most, len(among))
    groups = [list(among[fold::count]) for fold in range(count if count > 1 else 0)]
    return [([item for item in items if item not in held], held) for held in groups]
