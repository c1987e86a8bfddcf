"""Reading the models that earlier releases exported."""

from torch import nn

from surgphase.models.weights import State


def from_format_1(state: State, model: nn.Module) -> State:
    """Format 1 has other names for the probe and its prior, and a familiarity in every student."""
    added = {name: t for name, t in model.state_dict().items() if name == "familiarity.clip"}
    return added | {
        name.replace("path.", "probe.", 1).replace(".order.", ".prior."): tensor
        for name, tensor in state.items()
        if hasattr(model, "familiarity") or not name.startswith("familiarity.")
    }
