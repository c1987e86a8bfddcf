"""Checkpoints, from which a killed training run goes on to exactly the result it would have had.

Inside `checkpoints`, each loop that takes its steps from `Steps` has a file of its own, numbered
in the order in which the loops start. Outside it, nothing is saved.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from surgphase.models.runtime import device
from surgphase.models.weights import State, read_weights, write_weights

FINISH_SOONER = 10  # A finished loop is worth saving this many times sooner than a running one.


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> object: ...


@dataclass
class _Run:
    folder: Path
    seconds: float
    loops: int = 0
    saved: float = field(default_factory=time.monotonic)


_run: ContextVar[_Run | None] = ContextVar("run", default=None)


@contextmanager
def checkpoints(folder: Path, seconds: float) -> Iterator[None]:
    """Save about every `seconds`. `folder` must be particular to all that is learned from."""
    token = _run.set(_Run(folder, seconds))
    try:
        yield
    finally:
        _run.reset(token)


class Steps:
    """The steps that a loop has still to take, once `parts` and torch's generators are restored.

    The loop itself must wind any other source of chance on to the step `first`.
    """

    def __init__(self, total: int, parts: Sequence[Stateful]) -> None:
        self.first, self._total, self._parts, self._run = 0, total, parts, _run.get()
        if self._run:
            self._path = self._run.folder / f"{self._run.loops}.safetensors"
            self._run.loops += 1
            if self._path.exists():
                self._load()
                print(f"Resuming after step {self.first} of {total}.", file=sys.stderr)

    def __len__(self) -> int:
        return self._total - self.first

    def __iter__(self) -> Iterator[int]:
        for step in range(self.first, self._total):
            yield step
            if run := self._run:
                wait = run.seconds / (FINISH_SOONER if step + 1 == self._total else 1)
                if time.monotonic() - run.saved >= wait:
                    self._save(step + 1)
                    run.saved = time.monotonic()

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
