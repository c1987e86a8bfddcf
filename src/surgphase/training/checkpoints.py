"""The journal of a training run: each loop's curve, and its checkpoint, under the loop's name.

From the checkpoints, a killed run goes on to exactly the result that it would have had.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from surgphase.models.runtime import device
from surgphase.models.weights import State, read_weights, write_weights
from surgphase.training import Curve

FINISH_SOONER = 10  # A finished loop is worth saving this many times sooner than a running one.


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> object: ...


@dataclass
class Checkpoints:
    folder: Path  # Must be particular to all that is learned from.
    seconds: float  # About this long passes between two saves, whichever loops make them.
    saved: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Journal:
    """Give each loop a name of its own, as in `fit(..., journal / "round1" / "fold2")`."""

    checkpoints: Checkpoints | None = None
    curves: dict[str, Curve] | None = None  # Filled with each loop's, by its name
    name: str = ""

    def __truediv__(self, name: str) -> Journal:
        return replace(self, name=f"{self.name}/{name}".lstrip("/"))

    def steps(self, total: int, parts: Sequence[Stateful], curve: Curve) -> Steps:
        """Begin the loop of this name, which fills `curve` as it goes."""
        if self.curves is not None and self.curves.setdefault(self.name, curve) is not curve:
            raise ValueError(f"two training loops are named {self.name!r}")
        return Steps(total, parts, self.checkpoints, self.name)


NO_JOURNAL = Journal()


class Steps:
    """The steps that a loop has still to take, once `parts` and torch's generators are restored.

    The loop itself must wind any other source of chance on to the step `first`.
    """

    def __init__(
        self, total: int, parts: Sequence[Stateful], checkpoints: Checkpoints | None, name: str
    ) -> None:
        self.first, self._total, self._parts, self._checkpoints = 0, total, parts, checkpoints
        if checkpoints:
            self._path = checkpoints.folder / f"{name}.safetensors"
            if self._path.exists():
                self._load()
                print(f"Resuming after step {self.first} of {total}.", file=sys.stderr)

    def __len__(self) -> int:
        return self._total - self.first

    def __iter__(self) -> Iterator[int]:
        for step in range(self.first, self._total):
            yield step
            if saving := self._checkpoints:
                wait = saving.seconds / (FINISH_SOONER if step + 1 == self._total else 1)
                if time.monotonic() - saving.saved >= wait:
                    self._save(step + 1)
                    saving.saved = time.monotonic()

    def _save(self, done: int) -> None:
        generators = [torch.get_rng_state()]
        if device().type == "cuda":
            generators.append(torch.cuda.get_rng_state())
        tensors: State = {}
        layout = _pack([done, generators, [each.state_dict() for each in self._parts]], tensors)
        write_weights(self._path, tensors, layout)

    def _load(self) -> None:
        tensors, layout = read_weights(self._path)
        self.first, generators, states = _unpack(layout, tensors)
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)
        torch.set_rng_state(generators[0])
        if device().type == "cuda":
            torch.cuda.set_rng_state(generators[1])


def _pack(value: Any, tensors: State) -> Any:
    """`value` as JSON, with its tensors moved to `tensors`. Keys keep their types."""
    if isinstance(value, Tensor):
        tensors[name := str(len(tensors))] = value
        return {"tensor": name}
    if isinstance(value, dict):
        return {"items": [[key, _pack(each, tensors)] for key, each in value.items()]}
    return [_pack(each, tensors) for each in value] if isinstance(value, list | tuple) else value


def _unpack(layout: Any, tensors: State) -> Any:
    match layout:
        case {"tensor": name}:
            return tensors[name].clone()
        case {"items": items}:
            return {key: _unpack(each, tensors) for key, each in items}
        case list():
            return [_unpack(each, tensors) for each in layout]
    return layout
