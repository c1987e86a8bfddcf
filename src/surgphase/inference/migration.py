"""Reading the models that earlier releases exported."""

import torch
from torch import nn

from surgphase.models.weights import State

PROTOTYPE = 3.0  # The usual length of one, among whitened features


def from_format_1(state: State, model: nn.Module) -> State:
    """Every learnt weight carries over. What format 1 lacks stays as in an unfitted model.

    So such a model finds no outside views, and gives all time a phase, as it always did.
    """
    renamed = {
        name.replace("path.", "probe.", 1).replace(".order.", ".prior."): tensor
        for name, tensor in state.items()
    }
    migrated = model.state_dict()
    lacking = ("outside.", "familiarity.clip", "probe.statistics", "probe.inherited")
    migrated = {
        name: tensor if name.startswith(lacking) else renamed[name]
        for name, tensor in migrated.items()
        if name.startswith(lacking) or name in renamed
    }
    if "probe.statistics" in migrated:  # The classifier's weights become one video's prototypes.
        taught, weight = renamed["probe.taught"].float(), renamed["probe.weight"].T
        design = taught.diag() - taught.outer(taught) / taught.sum()
        contrasts = design @ weight * PROTOTYPE / weight.norm(dim=1).max().clamp(min=1e-12)
        trends = torch.zeros(len(weight), weight.shape[1] + 1)
        migrated["probe.statistics"] = torch.cat([design, contrasts, trends], 1)
    return migrated
