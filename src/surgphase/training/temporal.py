"""The one loop that trains every temporal model, on a whole video a step."""

import random
from collections.abc import Callable

from torch import Tensor, nn

from surgphase.config.sections import Schedule
from surgphase.core.progress import progress
from surgphase.training import Curve
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.optimiser import BestCheckpoint, Optimiser


def fit(
    module: nn.Module,
    loss_of: Callable[[int], Tensor],
    videos: int,
    schedule: Schedule,
    seed: int,
    description: str,
    score: Callable[[], float] | None = None,
    journal: Journal = NO_JOURNAL,
    annotated: float | None = None,
) -> None:
    """Train on `loss_of(video index)` in shuffled epochs. `score` chooses the checkpoint.

    The steps grow with the videos, or with the `annotated` ones among them if that is given.
    """
    steps = schedule.total_steps(annotated or videos, videos)
    optimiser = Optimiser([{"params": list(module.parameters())}], schedule, steps, videos)
    checkpoint = BestCheckpoint(module.eval(), steps, score)
    checkpoint.after(0)
    shuffler = random.Random(seed)
    order = [
        i for _ in range(0, steps, videos) for i in shuffler.sample(range(videos), videos)[::-1]
    ]
    curve = Curve(optimiser.curve, checkpoint.curve)
    for step in progress(journal.steps(steps, [optimiser, checkpoint], curve), description):
        module.train()
        optimiser.step([loss_of(order[step])])
        module.eval()
        checkpoint.after(step + 1)
