"""Weights on disk: safetensors, with what it takes to rebuild their model. Never a pickle."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from surgphase.core.files import atomic
from surgphase.errors import UserError
from surgphase.models.runtime import device

State = dict[str, Tensor]


def write_weights(path: Path, state: Mapping[str, Tensor], arguments: object) -> None:
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in state.items()}
    with atomic(path) as partial:
        partial.write_bytes(save(tensors, {"arguments": json.dumps(arguments, sort_keys=True)}))


def read_weights(path: Path) -> tuple[State, Any]:
    with safe_open(path, "pt") as file:
        names = file.keys()
        state = {name: file.get_tensor(name) for name in names}
        return state, json.loads(file.metadata()["arguments"])


@contextmanager
def fitting(name: str) -> Iterator[None]:
    """Around code that builds a network and gives it stored weights."""
    try:
        yield
    except (RuntimeError, TypeError, ValueError, AssertionError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(
            f"{name} does not fit the installed libraries: {cause}. Install the versions of "
            "surgphase and timm that it was trained with, or newer ones."
        ) from None


def write_model(path: Path, model: nn.Module) -> None:
    """For a model that keeps its constructor's keywords in `arguments`."""
    write_weights(path, model.state_dict(), model.arguments)


def read_model[M: nn.Module](path: Path, constructor: Callable[..., M]) -> M:
    state, arguments = read_weights(path)
    model = constructor(**arguments)
    with fitting(str(path)):
        model.load_state_dict(state)
    return model.to(device()).eval()
