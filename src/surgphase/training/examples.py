"""What temporal models learn from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from surgphase.errors import UserError
from surgphase.models.outside import OutsideDetector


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

    @torch.no_grad()
    def inside(self, detector: OutsideDetector, phases: int) -> Example:
        """Without its outside views, and the time that is said to have no operation."""
        kept = ~detector.views(self.features()).cpu() & (self.labels != phases)
        if not (kept & (self.labels >= 0)).any():  # A person's word outweighs the detector's.
            kept = self.labels != phases
        return Example(lambda: self.features()[kept], self.labels[kept], self.manual)


def require_variation(examples: Sequence[Example]) -> None:
    """Raises UserError if there are examples, and nothing can be learnt from their features."""
    spreads = torch.tensor([x.features().std(0, correction=0).max() for x in examples])
    if not spreads.isfinite().all():
        raise UserError("the CNN's features are not all finite numbers. Check pretrain.weights.")
    if examples and not spreads.any():
        raise UserError(
            "every picture of each annotated video has the same features, so no phase can be "
            "learnt. Check that the videos are not blank or frozen, and check pretrain.weights."
        )


def accuracy(predictions: Sequence[object], examples: Sequence[Example]) -> float:
    """The mean over videos of the share of known labels that their predicted phases [T] match."""
    shares = [
        (torch.as_tensor(prediction) == each.labels).sum() / (each.labels >= 0).sum().clamp(min=1)
        for prediction, each in zip(predictions, examples, strict=True)
    ]
    return float(torch.stack(shares).mean())


def folds[T](
    items: Sequence[T], most: int, among: Sequence[T] | None = None
) -> list[tuple[list[T], list[T]]]:
    """(training, held out) for each fold. Only those `among` the items are ever held out.

    None if there are not two of them, or two folds.
    """
    among = items if among is None else among
    count = min(most, len(among))
    groups = [list(among[fold::count]) for fold in range(count if count > 1 else 0)]
    return [([item for item in items if item not in held], held) for held in groups]
