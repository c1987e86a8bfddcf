"""A vision transformer's layers as a CPU runs them fastest: lean attention, and 8-bit products.

Each token is scaled by its own range, so nothing is calibrated, and no picture affects another.
The compiled passes between the products work over [rows, columns]. They find extremes by comparing
the bits of floats as integers, since only that kind of search becomes vector instructions.
"""

from functools import cache

import numpy as np
import torch
from numpy import float32, int16, int32, uint32
from numpy.typing import NDArray
from torch import Tensor, nn
lazy from timm.layers.attention import Attention

from surgphase.models.runtime import compiled, device, has_integers, precision

Floats = NDArray[float32]

# Abramowitz and Stegun's formula 7.1.28 for erf, good to 3e-7, from the sixth power down.
_ERF = tuple(map(float32, [4.30638e-5, 2.76567e-4, 1.52014e-4, 0.00927053, 0.042282, 0.0705231, 1]))
_TAYLOR = tuple(map(float32, [1 / 24, 1 / 6, 1 / 2, 1, 1]))  # Of exp, from the fourth power down
_kernel = compiled(fastmath=True, error_model="numpy")


class LeanAttention(nn.Module):
    """Takes the place of a plain timm attention with no mask, and keeps its weights' names.

    Its two products are taken in `dtype`. With `queries`, it answers only that many first tokens.
    """

    def __init__(self, attention: Attention, dtype: torch.dtype, queries: int | None) -> None:
        super().__init__()
        self.qkv, self.proj = attention.qkv, attention.proj
        self._heads, self._scale = attention.num_heads, attention.scale
        self._dtype, self._queries = dtype, queries

    def forward(self, x: Tensor, **_: object) -> Tensor:
        """[batch, tokens, width]."""
        qkv = self.qkv(x)
        keys = qkv.detach().unflatten(2, (3, -1))[:, :, 1]
        # The softmax ignores what all keys share. Without it, scores lose less to rounding.
        keys -= keys.mean(1, keepdim=True)
        qkv = qkv.unflatten(2, (3, self._heads, -1)).permute(0, 2, 3, 1, 4)
        mixed = x.new_empty(x[:, : self._queries].shape[:2] + qkv.shape[2::2])
        # A picture at a time, so that its scores stay in the processor's cache.
        for i, picture in enumerate(qkv):
            q, k, v = picture.to(self._dtype, memory_format=torch.contiguous_format)
            scores = (q[:, : self._queries] * self._scale) @ k.mT
            mixed[i] = (_softmax(scores) @ v).transpose(0, 1)
        projected: Tensor = self.proj(mixed.flatten(2))
        return projected


def _softmax(scores: Tensor) -> Tensor:
    if scores.requires_grad or scores.dtype != torch.bfloat16:
        return scores.softmax(-1)
    softmax(scores.flatten(0, -2).view(torch.int16).numpy())
    return scores


def arithmetic(int8: bool = True) -> str:
    """How this machine runs a CNN, which does or does not bear 8 bits."""
    floats = f"{device()} {precision()}"
    return f"{floats}, with integers to {largest_code()}" if int8 and has_integers() else floats


class IntegerLinear(nn.Module):
    """A frozen linear layer, and a GELU after it if asked. It gives float32."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> None:
        super().__init__()
        scales = weight.abs().amax(1).clamp(min=1e-20) / 127
        codes = (weight / scales[:, None]).round()
        packed = torch.ops.onednn.qlinear_prepack(codes.to(torch.int8), None)
        self._weight = packed, scales, torch.zeros(len(weight), dtype=torch.int64)
        self._gelu, self._sums = gelu, (codes.sum(1) * scales).numpy()
        self._bias = (torch.zeros(len(weight)) if bias is None else bias).numpy()

    def forward(self, x: Tensor) -> Tensor:
        codes, ranges = quantise(x.flatten(0, -2).float().contiguous().numpy(), largest_code())
        y = self.times(torch.from_numpy(codes))
        restore(y.numpy(), ranges, self._sums, self._bias, self._gelu)
        return y.view(*x.shape[:-1], -1)

    def times(self, codes: Tensor) -> Tensor:
        """`codes @ weight.T` in float32. `torch._int_mm` is a plain loop without AVX-512 VNNI."""
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, 0, *self._weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return product


@cache
def largest_code() -> int:
    """255, or 127 on processors without VNNI, which add pairs of products in 16 bits."""
    sums = IntegerLinear(torch.ones(64, 64)).times(torch.full((64, 64), 255, dtype=torch.uint8))
    return 255 if sums.min() > 64 * 255 - 1 else 127


@_kernel
def quantise(x: Floats, largest: int) -> tuple[NDArray[np.uint8], Floats]:
    """Codes from 0 to `largest`, and each row's (low, step): x is about `low + step * code`."""
    codes, ranges = np.empty(x.shape, np.uint8), np.empty((len(x), 2), float32)
    for i in range(len(x)):
        row, bits, coded = x[i], x[i].view(int32), codes[i]
        positive, negative = int32(0), uint32(2**31)
        for j in range(len(row)):
            positive, negative = max(positive, bits[j]), max(negative, uint32(bits[j]))
        low, high = uint32(negative).view(float32), int32(positive).view(float32)
        step = max(high - low, float32(1e-20)) / float32(largest)
        ranges[i] = low, step
        for j in range(len(row)):
            coded[j] = int32((row[j] - low) / step + float32(0.5))
    return codes, ranges


@_kernel
def restore(products: Floats, ranges: Floats, sums: Floats, bias: Floats, gelu: bool) -> None:
    """In place, from `codes @ weight.T` to `x @ weight.T + bias`. `sums` is `weight.sum(1)`."""
    for i in range(len(products)):
        row, low, step = products[i], ranges[i, 0], ranges[i, 1]
        for j in range(len(row)):
            row[j] = step * row[j] + low * sums[j] + bias[j]
        if gelu:
            for j in range(len(row)):
                size = abs(row[j])
                tail = size / _raised(_ERF, min(size * float32(0.5**0.5), float32(5)), 4)
                row[j] = max(row[j], float32(0)) - float32(0.5) * tail


@_kernel
def softmax(scores: NDArray[int16]) -> None:
    """In place, on the bits of bfloat16 numbers, which are the upper half of a float32's."""
    powers = np.empty(scores.shape[1], float32)
    for i in range(len(scores)):
        row, highest, total = scores[i], int16(-(2**15)), float32(0)
        for j in range(len(row)):
            highest = max(highest, _in_order(row[j]))
        shift = _widened(_in_order(highest))
        for j in range(len(row)):
            exponent = max(_widened(row[j]) - shift, float32(-24))
            powers[j] = _raised(_TAYLOR, exponent / float32(2**5), 5)
            total += powers[j]
        for j in range(len(row)):
            row[j] = (float32(powers[j] / total).view(int32) + 2**15) >> 16


@_kernel
def _raised(polynomial: tuple[float32, ...], x: float32, squarings: int) -> float32:
    value = float32(0)
    for coefficient in polynomial:
        value = value * x + coefficient
    for _ in range(squarings):
        value *= value
    return value


@_kernel
def _in_order(bits: int16) -> int16:
    """Between a bfloat16's bits and an integer that sorts as it does, in either direction."""
    return int16(bits ^ ((bits >> 15) & (2**15 - 1)))


@_kernel
def _widened(bits: int16) -> float32:
    return int32(int32(bits) << 16).view(float32)
