"""One loop for the CNN, one for all temporal models, and what each model starts from."""

from dataclasses import dataclass

Points = list[tuple[int, float]]  # The steps done, and a value


# Here, so that the report need not import torch.
@dataclass(frozen=True)
class Curve:
    loss: Points  # The mean over the steps since the point before
    validation: Points  # Accuracy in percent. Empty without validation videos.
