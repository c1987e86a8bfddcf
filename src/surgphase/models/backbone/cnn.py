"""A CNN as it is stored, and the one path from sampled pictures to features.

Only running one imports timm, which takes a second that a stage with cached features need not pay.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import batched, groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from surgphase.core.hashing import digest
from surgphase.errors import UserError
from surgphase.models.backbone.kernels import arithmetic
from surgphase.models.backbone.migration import Gated, weights_and_gate
from surgphase.models.runtime import device, has_integers, parallel_map, pictures_at_once, precision
from surgphase.models.weights import State, fitting, read_weights, write_weights
from surgphase.video.preprocessing import pixels
lazy from surgphase.models.backbone.network import (
    create_network,
    make_integer,
    timm_arguments,
    unfuse_attention,
)


@dataclass(frozen=True)
class Architecture:
    name: str  # timm's
    size: int  # The side of a picture, in pixels
    frozen: float  # The share of the blocks that fine-tuning leaves as they are
    mean: list[float]  # Of each colour from 0 to 1, in the network's pretraining
    std: list[float]
    int8: bool  # Whether its features bear 8-bit arithmetic
    arguments: dict[str, Any] = field(default_factory=dict)  # For timm
    licence: str | None = field(default=None, repr=False)  # Of the pretrained weights, if known

    def __post_init__(self) -> None:
        if not len(self.mean) == len(self.std) == 3 or not min(self.std) > 0 <= min(self.mean):
            raise ValueError("its colours' means or deviations are impossible")
        if not 0 <= self.frozen <= 1:
            raise ValueError("its frozen share is impossible")

    def create(self, **loading: Any) -> nn.Module:
        """A new network on the CPU, with random weights unless `loading` tells timm otherwise."""
        return create_network(self.name, self.size, **timm_arguments(self.arguments), **loading)

    @property
    def arithmetic(self) -> str:
        """How it gives features on this machine."""
        return arithmetic(self.int8)

    @property
    def dtype(self) -> torch.dtype:
        """Of the network's input on this machine. The 8-bit layers take and give float32."""
        return torch.float32 if self.int8 and has_integers() else precision()

    def quantise(self, network: nn.Module) -> None:
        """Give its frozen blocks 8-bit arithmetic, if its features and this machine allow."""
        if self.int8 and has_integers():
            make_integer(network, precision())

    def scale(self, pictures: Tensor) -> Tensor:
        """Standardised colours, from RGB [batch, 3, size, size] between 0 and 255."""
        colours = 255 * torch.tensor([self.mean, self.std], device=pictures.device)
        return (pictures - colours[0, :, None, None]) / colours[1, :, None, None]

    def normalise(self, pictures: Tensor) -> Tensor:
        """The same, as the network's input on this machine."""
        return self.scale(pictures.to(device())).to(self.dtype, memory_format=torch.channels_last)


@dataclass(frozen=True, eq=False)
class CNN:
    """An architecture and its weights, pretrained or fine-tuned. Names are timm's."""

    architecture: Architecture
    weights: State
    gate: State = field(default_factory=dict)  # Only from a bundle of format 2: see `Gated`.

    @cached_property
    def key(self) -> str:
        """A hash of all that gives its features."""
        return digest([repr(self.architecture), _hash(self.weights), _hash(self.gate)])

    def network(self) -> nn.Module:
        """A new one with these weights, on this machine's device."""
        with fitting(f"the CNN {self.architecture.name}"):
            network = self.architecture.create()
            network.load_state_dict(self.weights)
        network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
        if device().type == "cpu":
            unfuse_attention(network, precision())
        return network

    def write(self, path: Path) -> None:
        """As a checkpoint that timm can load, with the architecture in its metadata."""
        write_weights(path, self.weights | self.gate, asdict(self.architecture))

    @classmethod
    def read(cls, path: Path) -> Self:
        state, arguments = read_weights(path)
        return cls(Architecture(**arguments), *weights_and_gate(state))


class Embedder:
    """Gives float32 features [pictures, features]."""

    def __init__(self, cnn: CNN) -> None:
        def network(weights: State) -> nn.Module:
            built = replace(cnn, weights=weights).network().to(cnn.architecture.dtype)
            cnn.architecture.quantise(built)
            return built

        self._architecture = cnn.architecture
        self._network = Gated(network, cnn.weights, cnn.gate) if cnn.gate else network(cnn.weights)

    def __call__(self, jpegs: Iterable[bytes]) -> Tensor:
        """For one video's samples. A batch never spans videos, so none affects another.

        A picture that stays on screen for several samples is embedded once.
        """
        repeats: list[int] = []

        def distinct() -> Iterator[bytes]:
            for jpeg, run in groupby(jpegs):
                repeats.append(sum(1 for _ in run))
                yield jpeg

        batches = batched(distinct(), pictures_at_once(), strict=False)
        # Arrays, since many small tensors kept among large ones fragment the heap.
        done = [each.numpy().copy() for each in parallel_map(self.batch, batches)]
        return torch.from_numpy(np.concatenate(done).repeat(repeats, 0)) if done else torch.empty(0)

    @torch.inference_mode()
    def batch(self, jpegs: Sequence[bytes]) -> Tensor:
        features: Tensor = self._network(self._architecture.normalise(picture_batch(jpegs)))
        if not features.isfinite().all():
            raise UserError(
                "the CNN gives features that are not finite numbers, so its weights are damaged. "
                "Check pretrain.weights, or lower pretrain.learning_rate if it was fine-tuned."
            )
        return features.float().cpu()


def picture_batch(jpegs: Sequence[bytes]) -> Tensor:
    """uint8 RGB [batch, 3, size, size]."""
    return torch.stack([torch.from_numpy(pixels(jpeg)).permute(2, 0, 1) for jpeg in jpegs])


def _hash(state: State) -> str:
    return digest(state[name].cpu().numpy().tobytes() for name in sorted(state))
