"""A fine-tuned CNN as it is stored, and the one path from sampled pictures to features.

Only running one imports timm, which takes a second that a stage with cached features need not pay.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from surgphase.core.hashing import digest
from surgphase.models.backbone.kernels import arithmetic
from surgphase.models.outside import OutsideDetector
from surgphase.models.runtime import device, has_integers, parallel_map, pictures_at_once, precision
from surgphase.models.weights import State, fitting, read_weights, write_weights
from surgphase.video.preprocessing import pixels

OUTSIDE = "outside."  # Begins the names of a detector's weights among a tuned top's.


@dataclass(frozen=True)
class Architecture:
    name: str  # timm's
    size: int  # The side of a picture, in pixels
    frozen: float  # The share of the blocks that make the trunk
    mean: list[float]  # Of each colour from 0 to 1, in the network's pretraining
    std: list[float]
    int8: bool  # Whether its features bear 8-bit arithmetic
    arguments: dict[str, Any] = field(default_factory=dict)  # For timm
    licence: str | None = field(default=None, repr=False)  # Of the pretrained weights, if known

    def create(self, **loading: Any) -> nn.Module:
        """A new network on the CPU, with random weights unless `loading` tells timm otherwise."""
        from surgphase.models.backbone.network import create_network, timm_arguments

        return create_network(self.name, self.size, **timm_arguments(self.arguments), **loading)

    @property
    def arithmetic(self) -> str:
        """How it gives features on this machine."""
        return arithmetic(self.int8)

    @property
    def _integer(self) -> bool:
        return self.int8 and has_integers()

    def for_inference(self, half: nn.Module) -> nn.Module:
        """Convert a trunk or a top, in place."""
        from surgphase.models.backbone.network import make_integer

        if self._integer:
            make_integer(half, precision())
            return half
        return half.to(precision())

    def scale(self, pictures: Tensor) -> Tensor:
        """Standardised colours, from RGB [batch, 3, size, size] between 0 and 255."""
        colours = 255 * torch.tensor([self.mean, self.std], device=pictures.device)
        return (pictures - colours[0, :, None, None]) / colours[1, :, None, None]

    def normalise(self, pictures: Tensor) -> Tensor:
        """The same, as the network's input on this machine."""
        dtype = torch.float32 if self._integer else precision()
        return self.scale(pictures.to(device())).to(dtype, memory_format=torch.channels_last)


@dataclass(frozen=True, eq=False)
class CNN:
    """A pretrained network, and any number of fine-tuned versions of its top. Names are timm's.

    Fine-tuning draws every picture towards some phase, outside views too. So a tuned top may carry
    a detector that reads the untuned one, and then gives zeros for the pictures that it flags.
    """

    architecture: Architecture
    pretrained: State
    tuned: Sequence[State] = ()

    def only(self, *tops: int) -> Self:
        return replace(self, tuned=[self.tuned[top] for top in tops])

    def weights(self, top: int) -> State:
        """Of the whole network."""
        state = self.pretrained | self.tuned[top]
        return {name: each for name, each in state.items() if not name.startswith(OUTSIDE)}

    def with_detector(self, detector: OutsideDetector) -> Self:
        state = detector.state_dict(prefix=OUTSIDE)
        return replace(self, tuned=[each and each | state for each in self.tuned])

    def detector(self, top: int) -> OutsideDetector | None:
        own = self.tuned[top].items()
        state = {name.removeprefix(OUTSIDE): t for name, t in own if name.startswith(OUTSIDE)}
        if not state:
            return None
        detector = OutsideDetector(len(state["weight"]))
        detector.load_state_dict(state)
        return detector

    def with_untuned(self) -> Self:
        """With a last top that is as it was pretrained."""
        return replace(self, tuned=[*self.tuned, {}]) if self.tuned[-1] else self

    @cached_property
    def keys(self) -> list[str]:
        """For each top, a hash of the network and the weights that give its features."""
        shared = [repr(self.architecture), _hash(self.pretrained)]
        return [digest([*shared, _hash(state)]) for state in self.tuned]

    def halves(self) -> tuple[nn.Module, nn.Module]:
        """A new trunk and a new top, with the pretrained weights."""
        from surgphase.models.backbone.network import cut, unfuse_attention

        with fitting(f"the CNN {self.architecture.name}"):
            network = self.architecture.create()
            network.load_state_dict(self.pretrained)
        network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
        if device().type == "cpu":
            unfuse_attention(network, precision())
        return cut(network, self.architecture.frozen, self.architecture.size)

    def write(self, path: Path) -> None:
        groups = {"pretrained": self.pretrained} | {str(i): s for i, s in enumerate(self.tuned)}
        state = {f"{group}/{name}": t for group, s in groups.items() for name, t in s.items()}
        state["tops"] = torch.tensor(len(self.tuned))  # One that was not tuned has no weights.
        write_weights(path, state, asdict(self.architecture))

    @classmethod
    def read(cls, path: Path) -> Self:
        state, arguments = read_weights(path)
        tops = state.pop("tops", None)
        groups: dict[str, State] = {}
        for key, tensor in state.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = tensor
        pretrained = groups.pop("pretrained")
        tuned = [groups.get(str(top), {}) for top in range(len(groups) if tops is None else tops)]
        return cls(Architecture(**arguments), pretrained, tuned)


class Embedder:
    """Gives float32 features [pictures, features] for each of a CNN's tops."""

    def __init__(self, cnn: CNN) -> None:
        from surgphase.models.backbone.network import PREFIX

        self._architecture = cnn.architecture
        self._detectors = [cnn.detector(top) for top in range(len(cnn.tuned))]
        cnn = cnn.with_untuned() if any(self._detectors) else cnn
        self._trunk, original = cnn.halves()
        self._tops = [copy.deepcopy(original) for _ in cnn.tuned]
        for top, state in zip(self._tops, cnn.tuned, strict=True):
            own = {PREFIX + name: t for name, t in state.items() if not name.startswith(OUTSIDE)}
            top.load_state_dict(top.state_dict() | own)
        for part in (self._trunk, *self._tops):
            cnn.architecture.for_inference(part)

    def __call__(self, jpegs: Iterable[bytes]) -> list[Tensor]:
        """For one video's samples. A batch never spans videos, so none affects another."""
        remaining = iter(jpegs)
        batches = iter(lambda: list(islice(remaining, pictures_at_once())), [])
        # Arrays, since many small tensors kept among large ones fragment the heap.
        done = [[top.numpy().copy() for top in each] for each in parallel_map(self.batch, batches)]
        return [torch.from_numpy(np.concatenate(top)) for top in zip(*done, strict=True)]

    @torch.inference_mode()
    def batch(self, jpegs: Sequence[bytes]) -> list[Tensor]:
        pictures = torch.stack([picture_tensor(jpeg) for jpeg in jpegs])
        activations = self._trunk(self._architecture.normalise(pictures))
        tops = [top(activations).float().cpu() for top in self._tops]
        return [
            each.masked_fill(detector(tops[-1])[:, None] > 0, 0) if detector else each
            for each, detector in zip(tops, self._detectors, strict=False)
        ]


def picture_tensor(jpeg: bytes) -> Tensor:
    """uint8 RGB [3, size, size]."""
    return torch.from_numpy(pixels(jpeg)).permute(2, 0, 1)


def _hash(state: State) -> str:
    return digest(state[name].cpu().numpy().tobytes() for name in sorted(state))
