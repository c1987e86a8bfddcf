"""A timm network, its faster layers for a CPU, and the blocks of it that are fine-tuned.

It always stays in evaluation mode: batches from a few videos would spoil BatchNorm's statistics.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, TypeGuard

import timm
import torch
from timm.layers.attention import Attention
from timm.layers.mlp import Mlp
from timm.models import group_parameters
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from surgphase.errors import UserError
from surgphase.models.backbone.kernels import IntegerLinear, LeanAttention

LEAST_TUNED = 0.01  # Of the weights. With less, the top is only a final normalisation.


def create_network(name: str, size: int, **options: Any) -> nn.Module:
    """A frozen network that gives pooled features of square pictures. `options` go to timm."""
    if ":" in name or not timm.is_model(name):  # timm would look such a name up on the internet.
        raise RuntimeError(f"timm has no model {name}")
    config = timm.get_pretrained_cfg(name)
    if "img_size" in options or (config is not None and config.fixed_input_size):
        options["img_size"] = size
    network = timm.create_model(name, num_classes=0, **options).eval().requires_grad_(False)
    if last := _last_block(network):
        last.norm2.register_forward_pre_hook(lambda _, tokens: tokens[0][:, :1])
    return network


def timm_arguments(written: Mapping[str, Any]) -> dict[str, Any]:
    """Text such as `nn.ReLU` stands for that layer. No argument may make timm load a file."""
    loading = {*inspect.signature(timm.create_model).parameters, "pretrained_strict"}
    if refused := sorted(loading.intersection(written)):
        raise UserError(f"{refused[0]} is not an argument of the network")

    def value(text: Any) -> Any:
        layer = getattr(nn, text[3:], None) if str(text).startswith("nn.") else None
        return layer if isinstance(layer, type) and issubclass(layer, nn.Module) else text

    return {key: value(text) for key, text in written.items() if key != "num_classes"}


def unfuse_attention(network: nn.Module, dtype: torch.dtype) -> None:
    """On a CPU, plain matrix products beat torch's fused attention at these lengths."""
    if type(network) is VisionTransformer:
        for block in network.blocks:
            if type(block) is Block and _is_plain(block.attn):
                queries = 1 if block is _last_block(network) else None
                block.attn = LeanAttention(block.attn, dtype, queries)
    for module in network.modules():
        if hasattr(module, "fused_attn"):
            module.__dict__["fused_attn"] = False


def _is_plain(attention: nn.Module) -> TypeGuard[Attention]:
    working = [m for m in attention.children() if not isinstance(m, nn.Identity | nn.Dropout)]
    return type(attention) is Attention and working == [attention.qkv, attention.proj]


def make_integer(network: nn.Module, dtype: torch.dtype) -> None:
    """Replace the linear layers of the frozen transformer blocks, in place.

    The first perceptron runs in `dtype`. A few of its inputs dwarf the rest, so it would cause a
    quarter of all the squared error.
    """
    for name, block in list(network.named_modules()):
        if type(block) is not Block or _learns(block):
            continue
        _replace_layers(block.attn)
        mlp = block.mlp
        if name.endswith("blocks.0"):
            mlp.to(dtype).register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))
            continue
        if type(mlp) is Mlp and type(mlp.act) is nn.GELU and type(mlp.fc1) is nn.Linear:
            mlp.add_module("fc1", IntegerLinear(mlp.fc1.weight, mlp.fc1.bias, gelu=True))
            mlp.add_module("act", nn.Identity())
        _replace_layers(mlp)


def _replace_layers(module: nn.Module) -> None:
    for name, layer in list(module.named_children()):
        if type(layer) is nn.Linear:
            module.add_module(name, IntegerLinear(layer.weight, layer.bias))


def _last_block(network: nn.Module) -> Block | None:
    """If only the class token is read from it, so that it need not work out the others."""
    if type(network) is VisionTransformer and network.global_pool == "token":
        last = network.blocks[-1]
        return last if type(last) is Block else None
    return None


def unfreeze(network: nn.Module, frozen: float) -> dict[str, nn.Parameter]:
    """Let the blocks above the share `frozen` learn, and give their weights by name."""
    blocks = _blocks(network)
    sizes = [sum(each.numel() for each in block) for block in blocks]
    first = min(round(frozen * len(blocks)), len(blocks) - 1)
    while sum(sizes[first:]) < LEAST_TUNED * sum(sizes):
        first -= 1
    for parameter in chain(*blocks[first:]):
        parameter.requires_grad_()
    return {name: each for name, each in network.named_parameters() if each.requires_grad}


def cut(network: nn.Module) -> tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]:
    """Take it apart into a frozen trunk, and a top that gives features from the trunk's result.

    Only a plain vision transformer is known to be a chain. Of any other, the top is all of it.
    """
    if type(network) is not VisionTransformer or _learns(network.patch_embed):
        return nn.Identity(), network
    first = sum(not _learns(block) for block in network.blocks)
    top = nn.Sequential(*network.blocks[first:], network.norm)
    network.blocks, network.norm = network.blocks[:first], nn.Identity()
    return network.forward_features, lambda tokens: network.forward_head(top(tokens))


def _learns(module: nn.Module) -> bool:
    return any(each.requires_grad for each in module.parameters())


def _blocks(network: Any) -> list[list[Tensor]]:
    """The weights of each block, from the bottom: as timm groups them, or else by their names."""
    if hasattr(network, "group_matcher"):
        groups = group_parameters(network, network.group_matcher(coarse=False), return_values=True)
        if len(groups) > 2:
            return [groups[rank] for rank in sorted(groups)]
    named: dict[str, list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        block = re.match(r".*?\.\d+(\.(blocks\.)?\d+)?(?=\.)", name)
        named.setdefault(block[0] if block else name.split(".")[0], []).append(parameter)
    return list(named.values())
