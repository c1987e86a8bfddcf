"""What both training loops share: Adam on a schedule, its curve, and the choice of a checkpoint."""

import copy
import math
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from surgphase.config.sections import Schedule
from surgphase.errors import UserError
from surgphase.training import Points

WARM_UP = 0.2  # Of the steps, when annealing.
FEWEST_POINTS, MOST_POINTS = 5, 40  # In a curve of the loss.


class Optimiser:
    def __init__(
        self, groups: list[dict[str, Any]], schedule: Schedule, steps: int, epoch: int = 1
    ) -> None:
        """`groups` are torch's parameter groups, and `epoch` the steps that see each video once."""
        self._parameters = [each for group in groups for each in group["params"]]
        self._adam = torch.optim.Adam(
            groups, schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
        )

        def factor(step: int) -> float:
            done = (step + 0.5) / max(steps, 1)
            falling = (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2
            return (done / WARM_UP if done < WARM_UP else falling) if schedule.anneal else 1

        self._rates = torch.optim.lr_scheduler.LambdaLR(self._adam, factor)
        # Videos differ more than steps do, so a point covers whole epochs where there are enough.
        unit = epoch if steps >= FEWEST_POINTS * epoch else 1
        self._window = unit * math.ceil(steps / unit / MOST_POINTS)
        self.curve: Points = []
        self._recent: list[float] = []  # The losses since the curve's last point

    def step(self, losses: Iterable[Tensor]) -> None:
        """Lower the sum of `losses`, each of which is freed before the next is made."""
        self._adam.zero_grad()
        total = 0.0
        for loss in losses:
            if not loss.isfinite():
                raise UserError("training diverged. Lower this stage's learning_rate.")
            loss.backward()
            total += loss.item()
        nn.utils.clip_grad_norm_(self._parameters, 5.0)
        self._adam.step()
        self._rates.step()
        self._recent.append(total)
        if len(self._recent) == self._window:
            self.curve.append((self._rates.last_epoch, fmean(self._recent)))
            self._recent = []

    def state_dict(self) -> dict[str, Any]:
        state = {"adam": self._adam.state_dict(), "rates": self._rates.state_dict()}
        return state | {"curve": self.curve, "recent": self._recent}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        self._rates.load_state_dict(state["rates"])
        self.curve[:], self._recent = map(tuple, state["curve"]), state["recent"]
        # Fused Adam walks a weight and its moments in the order of their memory.
        for weight, moments in self._adam.state.items():
            for name in ("exp_avg", "exp_avg_sq"):
                moments[name] = torch.empty_like(weight).copy_(moments[name])


class BestCheckpoint:
    """Keeps the weights that score highest on the validation videos, of ten along the way."""

    def __init__(self, module: nn.Module, steps: int, score: Callable[[], float] | None) -> None:
        """`score` is an accuracy from 0 to 1. Without it, the last weights stand."""
        self._module, self._steps, self._score = module, steps, score
        self._best = -math.inf
        self._state: dict[str, Any] = {}
        self.curve: Points = []

    def after(self, done: int) -> None:
        """Call with the number of steps done. After the last, the module gets the best weights."""
        if self._score is None or (done and 10 * done % self._steps >= 10):
            return
        score = self._score()
        self.curve.append((done, 100 * score))
        if score >= self._best:
            self._best, self._state = score, copy.deepcopy(self._module.state_dict())
        if done == self._steps:
            self._module.load_state_dict(self._state)

    def state_dict(self) -> dict[str, Any]:
        """With the module's present weights."""
        state = {"now": self._module.state_dict(), "best": self._best, "state": self._state}
        return state | {"curve": self.curve}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._module.load_state_dict(state["now"])
        self._best, self._state = state["best"], state["state"]
        self.curve[:] = map(tuple, state["curve"])
