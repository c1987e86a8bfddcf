"""ARST's one-layer encoder-decoder (section 2.2 of the paper), in time and memory O(T * W).

`encode` and `decode` work on any stretch of a sequence. Their inputs begin with the W samples
before the stretch; those before the sequence's start may hold any finite value.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Smaller products gain less than the change of layout costs.
FEWEST_ROWS, FEWEST_WEIGHTS = 8, 128 * 128


# Embedded as zeros: what the decoder is fed before the first sample, or for an unknown phase.
NO_PHASE = -1

Layer = nn.TransformerEncoderLayer | nn.TransformerDecoderLayer


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear`, through oneDNN where that applies: MKL runs at half its speed on AMD."""
    if (
        x.shape[:-1].numel() >= FEWEST_ROWS
        and weight.numel() >= FEWEST_WEIGHTS
        and x.is_cpu
        and x.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and not torch.is_autocast_enabled("cpu")
    ):
        rows = x.reshape(-1, x.shape[-1]).to_mkldnn()
        return F.linear(rows, weight, bias).to_dense().view(*x.shape[:-1], -1)
    return F.linear(x, weight, bias)


def project(layer: nn.Linear, x: Tensor) -> Tensor:
    """`layer(x)`, through `linear`."""
    return linear(x, layer.weight, layer.bias)


def phase_embedding(phases: int, width: int) -> Tensor:
    """Equation 3, as [phases + 1, width]. The last row, of zeros, is `NO_PHASE`'s.

    The segments are of equal length, so the last `width % phases` columns are unused.
    """
    if not 0 < phases <= width:
        raise ValueError(f"a width of {width} can embed 1 to {width} phases, got {phases}")
    segment = torch.arange(width) // (width // phases)
    return F.pad((segment == torch.arange(phases)[:, None]).float(), (0, 0, 0, 1))


def positional_encoding(start: int, steps: int, width: int) -> Tensor:
    """Equations 4 and 5, as [steps, width]. In float64: float32 angles drift within hours."""
    t = torch.arange(start, start + steps, dtype=torch.float64)
    angles = t[:, None] / 10000 ** (torch.arange(0, width, 2, dtype=torch.float64) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]


def banded_attention(
    queries: Tensor, keys: Tensor, values: Tensor, start: int, dropout: float = 0.0
) -> Tensor:
    """Equation 1: each sample attends to itself and to the W before it.

    `queries` is [..., T, heads, d], from sample `start` on. `keys` and `values` are
    [..., W + T, heads, d].
    """
    steps = queries.shape[-3]
    band = keys.shape[-3] - steps
    lags = range(band + 1)
    scores = torch.stack([(queries * keys.narrow(-3, n, steps)).sum(-1) for n in lags], dim=-1)
    if start < band:
        samples = torch.arange(start - band, start + steps, device=scores.device)
        scores = scores.masked_fill(samples.unfold(0, band + 1, 1)[:, None] < 0, -math.inf)
    weights = F.dropout((scores / math.sqrt(queries.shape[-1])).softmax(dim=-1), dropout)
    attended = weights[..., :1] * values.narrow(-3, 0, steps)
    for n in lags[1:]:
        attended = attended.addcmul(weights[..., n, None], values.narrow(-3, n, steps))
    return attended


class Transformer(nn.Module):
    """Holds torch's standard layers for their weights, and applies them with banded attention."""

    embedding: Tensor

    def __init__(
        self,
        features: int,
        phases: int,
        width: int,
        feed_forward: int,
        heads: int,
        band: int,
        dropout: float,
    ) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise ValueError(f"the width, {width}, must be a multiple of the heads, {heads}")
        if band < 0:
            raise ValueError(f"the band's width must be 0 or more, got {band}")
        self.width, self.band = width, band
        self.register_buffer("embedding", phase_embedding(phases, width), persistent=False)
        self.entry = nn.Identity() if features == width else nn.Linear(features, width)
        sizes = (width, heads, feed_forward, dropout)
        self.encoder = nn.TransformerEncoderLayer(*sizes, batch_first=True)
        self.decoder = nn.TransformerDecoderLayer(*sizes, batch_first=True)
        self.classifier = nn.Linear(width, phases)

    def forward(self, features: Tensor, fed: Tensor, offset: int = 0) -> Tensor:
        """Logits [..., T, phases] for a whole sequence of `features` [..., T, features].

        `fed` [..., T] is the decoder's input at each sample. `offset` shifts the positions.
        """
        before = (0, 0, self.band, 0)
        memory = F.pad(self.encode(F.pad(features, before), 0), before)
        return self.decode(F.pad(fed, (self.band, 0), value=NO_PHASE), memory, 0, offset)

    def encode(self, features: Tensor, start: int) -> Tensor:
        """From [..., W + T, features], the keys and values that the decoder attends to.

        They are [..., T, 2 * width], for the samples from `start` on.
        """
        layer = self.encoder
        x = self._attend_to_self(layer, self.entry(features), start)
        x = layer.norm2(x + layer.dropout2(_feed_forward(layer, x)))
        return self._keys_and_values(self.decoder.multihead_attn, x)

    def decode(self, fed: Tensor, memory: Tensor, start: int, offset: int = 0) -> Tensor:
        """Logits [..., T, phases] from sample `start` on.

        `fed` [..., W + T] holds phases, and `memory` [..., W + T, 2 * width] comes from `encode`.
        """
        layer = self.decoder
        positions = positional_encoding(offset + start - self.band, fed.shape[-1], self.width)
        x = self._attend_to_self(layer, self.embedding[fed] + positions.to(self.embedding), start)
        x = layer.norm2(x + layer.dropout2(self._attend(layer.multihead_attn, x, memory, start)))
        x = layer.norm3(x + layer.dropout3(_feed_forward(layer, x)))
        logits: Tensor = self.classifier(x)
        return logits

    def _attend_to_self(self, layer: Layer, x: Tensor, start: int) -> Tensor:
        memory = self._keys_and_values(layer.self_attn, x)
        x = x[..., self.band :, :]
        x = x + layer.dropout1(self._attend(layer.self_attn, x, memory, start))
        normed: Tensor = layer.norm1(x)
        return normed

    def _keys_and_values(self, attention: nn.MultiheadAttention, x: Tensor) -> Tensor:
        rows = slice(self.width, None)
        return linear(x, attention.in_proj_weight[rows], attention.in_proj_bias[rows])

    def _attend(
        self, attention: nn.MultiheadAttention, x: Tensor, memory: Tensor, start: int
    ) -> Tensor:
        rows = slice(self.width)
        projected = linear(x, attention.in_proj_weight[rows], attention.in_proj_bias[rows])
        queries, keys, values = (
            part.unflatten(-1, (attention.num_heads, -1))
            for part in (projected, *memory.chunk(2, dim=-1))
        )
        dropout = attention.dropout if self.training else 0.0
        heads = banded_attention(queries, keys, values, start, dropout)
        return project(attention.out_proj, heads.flatten(-2))


def _feed_forward(layer: Layer, x: Tensor) -> Tensor:
    return project(layer.linear2, layer.dropout(project(layer.linear1, x).relu()))
