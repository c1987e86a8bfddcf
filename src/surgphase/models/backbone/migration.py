"""Reading the CNNs of bundle formats 1 and 2, so that they give the features they always did."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from surgphase.models.weights import State

_GATE = "gate."  # Begins the names of a gate's weights among a CNN's.
_DETECTOR, _UNTUNED = f"{_GATE}outside.", f"{_GATE}untuned."


def weights_and_gate(state: State) -> tuple[State, State]:
    """From a CNN's file. An earlier format has the groups `pretrained/` and the tuned `0/`."""
    if pretrained := _below("pretrained/", state):
        tuned = _below("0/", state)
        own = {name: tuned.pop(name) for name in pretrained.keys() & tuned}
        gate = {_GATE + name: each for name, each in tuned.items()}
        return pretrained | own, gate | {_UNTUNED + name: pretrained[name] for name in own if gate}
    gate = {name: each for name, each in state.items() if name.startswith(_GATE)}
    return {name: each for name, each in state.items() if name not in gate}, gate


class Gated(nn.Module):
    """A fine-tuned network of format 2, whose own features do not show the outside views.

    A detector finds them in the untuned features, and they get zeros, which the models above know
    as outside. Its formula is part of the format.
    """

    def __init__(self, network: Callable[[State], nn.Module], weights: State, gate: State) -> None:
        super().__init__()
        self.tuned, self.untuned = network(weights), network(weights | _below(_UNTUNED, gate))
        self._detector = _below(_DETECTOR, gate)

    def forward(self, pictures: Tensor) -> Tensor:
        x, stored = self.untuned(pictures).float().cpu(), self._detector
        x = F.normalize(x - x.mean(1, keepdim=True))
        novelty = (stored["usual"] - (x @ stored["looks"].T).amax(1)) / stored["reach"]
        outside = 6 * (novelty - 1) + x @ stored["weight"] > 0
        features: Tensor = self.tuned(pictures).cpu()
        return features.masked_fill(outside[:, None], 0)


def _below(prefix: str, state: State) -> State:
    return {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}
