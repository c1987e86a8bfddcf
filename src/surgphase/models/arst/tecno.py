"""TeCNO (Czempiel et al., 2020): two stages of dilated causal convolutions."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgphase.models.arst.transformer import project

LAYERS = 8

# The inputs that each layer still needs from earlier samples. An empty dict starts a sequence.
History = dict[nn.Module, Tensor]


class DilatedCausalLayer(nn.Module):
    """A residual convolution over the samples t - 2 * dilation, t - dilation and t."""

    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation = dilation
        # One matrix product over the three taps is fast for one sample and for thousands.
        self.taps = nn.Linear(3 * width, width)
        self.mix = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, history: History) -> Tensor:
        steps, reach = x.shape[-2], 2 * self.dilation
        if self in history:
            padded = torch.cat([history[self], x], dim=-2)
        else:
            padded = F.pad(x, (0, 0, reach, 0))
        history[self] = padded[..., steps:, :]
        taps = [padded[..., lag : lag + steps, :] for lag in (0, self.dilation, reach)]
        hidden = project(self.taps, torch.cat(taps, dim=-1)).relu()
        change: Tensor = self.dropout(project(self.mix, hidden))
        return x + change


class Stage(nn.Module):
    """One causal TCN. It sees a sample and the 510 before it."""

    def __init__(self, inputs: int, phases: int, width: int, dropout: float) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, width)
        self.layers = nn.ModuleList(DilatedCausalLayer(width, 2**n, dropout) for n in range(LAYERS))
        self.classifier = nn.Linear(width, phases)

    def forward(self, x: Tensor, history: History) -> tuple[Tensor, Tensor]:
        x = project(self.entry, x)
        for layer in self.layers:
            x = layer(x, history)
        return x, self.classifier(x)


class TeCNO(nn.Module):
    """The second stage refines the first one's phase probabilities."""

    def __init__(self, features: int, phases: int, width: int = 512, dropout: float = 0.5) -> None:
        super().__init__()
        self.first = Stage(features, phases, width, dropout)
        self.second = Stage(phases, phases, width, dropout)

    def forward(
        self, features: Tensor, history: History | None = None, prior: Tensor | float = 0.0
    ) -> tuple[Tensor, list[Tensor]]:
        """The temporal features [..., T, width] and each stage's logits [..., T, phases].

        `features` is [..., T, features]. To run a sequence in pieces, give every call the same
        `history`, which is updated in place. Each stage adds its logits to `prior`.
        """
        history = {} if history is None else history
        _, first = self.first(features, history)
        temporal, second = self.second((prior + first).softmax(dim=-1), history)
        return temporal, [prior + first, prior + second]
