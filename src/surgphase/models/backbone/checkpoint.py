"""A published checkpoint as timm's weights: whatever its nesting, prefix and layout, or an error.

Every weight of the network must come from the file. All else in that part of the file must be a
head, since leftover blocks mean that it belongs to another network.
"""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from surgphase.errors import UserError
from surgphase.models.backbone.legacy_format import MAGIC, repacked
from surgphase.models.backbone.migration import weights_and_gate
from surgphase.models.weights import State

# What training puts on top of a backbone: classifiers, projections, and a masked autoencoder's end.
_HEAD = re.compile(r"(\w*heads?|head_\w+|fc|classifier|pre_logits|AuxLogits|decoder\w*)(\.|$)")
_PREFERRED = re.compile(r"teacher|(^|[._])ema")  # The averaged one of two copies, by convention
_NOTES = ("argparse.", "numpy.", "pathlib.")  # Types in which checkpoints note how they were made


def read_checkpoint(
    path: Path, network: nn.Module, create: Callable[..., nn.Module], prefix: str | None
) -> None:
    """Give `network` the file's weights. `create` builds its like from timm's keywords.

    `prefix` says where in the file they are. Raises UserError unless the keys match exactly.
    """
    wanted = network.state_dict()
    parts: dict[str, State] = defaultdict(dict)
    for key, tensor in _flattened(_contents(path)):
        for start in [0, *(dot.end() for dot in re.finditer(r"\.", key))]:
            parts[key[:start]][key[start:]] = tensor
    if not parts:
        raise UserError("it holds no weights. Save the network's `state_dict()`.")
    if prefix is None:
        places = [_backbone_in(parts, wanted), ""]  # timm converts some layouts prefix and all.
    elif (place := f"{prefix.rstrip('.')}.") in parts:
        places = [place]
    else:
        raise UserError(f"no key starts with pretrain.prefix, {prefix}. It has {_few(parts[''])}.")

    faults = []
    for place in dict.fromkeys(places):
        try:
            state = _converted(_renamed(parts[place], wanted), network, create)
            _require_match(state, wanted)
        except UserError as fault:
            faults.append(fault)
        else:
            network.load_state_dict(wanted | state)
            return
    raise faults[0]


class _Note:
    """Takes the place of an object that is not needed, so that its own class is never called."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def _contents(path: Path) -> object:
    try:
        with path.open("rb") as file:
            start = file.read(16)
        if path.suffix.lower() == ".safetensors":
            return weights_and_gate(load_file(path))[0]
    except OSError as error:
        raise UserError(f"it cannot be read ({error}). Check its permissions and disk.") from None
    except SafetensorError as error:
        raise UserError(f"it is damaged ({error}). Download it again.") from None
    try:
        with path.open("rb") as file:
            return _unpickled(repacked(file) if MAGIC in start else file)
    except Exception as error:  # A damaged pickle fails in any way.
        torch.save(torch.ones(1), sound := io.BytesIO())
        _unpickled(sound)  # If this one fails too, the file is not at fault.
        cause = error if isinstance(error, UserError) else type(error).__name__
    raise UserError(
        f"it is damaged, or holds more than weights ({cause}). Download it again, or save only "
        "the network's `state_dict()`."
    )


def _unpickled(file: BinaryIO) -> object:
    file.seek(0)
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    if code := [name for name in foreign if not name.startswith(_NOTES)]:
        raise UserError(f"it would run {_few(sorted(code))}")
    file.seek(0)
    with torch.serialization.safe_globals([(_Note, name) for name in foreign]):
        return torch.load(file, map_location="cpu", weights_only=True)


def _flattened(value: object, key: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor) and key:
        yield key[1:], value.float() if value.is_floating_point() else value
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _flattened(inner, f"{key}.{name}")


def _backbone_in(parts: Mapping[str, State], wanted: State) -> str:
    """The prefix with most of timm's names, or in another layout the longest over a network."""

    def likeness(prefix: str) -> tuple[int, bool, bool]:
        part = parts[prefix]
        sees_colours = any(each.ndim == 4 and each.shape[1] == 3 for each in part.values())
        whole = sees_colours and 2 * len(part) > len(wanted)
        named = len(_renamed(part, wanted).keys() & wanted.keys())
        return named * (whole or 2 * named > len(wanted)), whole, bool(_PREFERRED.search(prefix))

    ranks = {prefix: likeness(prefix) for prefix in parts}
    if not any((highest := max(ranks.values()))[:2]):
        return ""
    best = [prefix for prefix, rank in ranks.items() if rank == highest]
    longest = [each for each in best if sum(other.startswith(each) for other in best) == 1]
    if len(longest) > 1:
        raise UserError(f"it holds several networks. Set pretrain.prefix to one: {_few(longest)}")
    return longest[0]


def _renamed(state: State, wanted: State) -> State:
    """From the layouts that timm does not convert: ConvNeXt's, EfficientViT's and DINOv2's."""
    renamed = {}
    for key, tensor in state.items():
        other = re.sub(r"^blocks\.\d+\.(?=\d+\.)", "blocks.", _from_torchvision(key))
        other = _from_efficientvit(other)
        if key.endswith(".layer_scale") and other != key:
            tensor = tensor.flatten()
        renamed[other if other in wanted and key not in wanted else key] = tensor
    return renamed


def _from_torchvision(key: str) -> str:
    """Its ConvNeXt numbers the stem, the stages and the downsampling between them in one row."""
    if not (found := re.fullmatch(r"features\.(\d+)\.(\d+)\.(.+)", key)):
        return re.sub(r"^classifier\.0\.", "head.norm.", key)
    (stage, in_blocks), index, rest = divmod(int(found[1]), 2), found[2], found[3]
    if not in_blocks:
        return f"stages.{stage}.downsample.{index}.{rest}" if stage else f"stem.{index}.{rest}"
    layers = {"block.0": "conv_dw", "block.2": "norm", "block.3": "mlp.fc1", "block.5": "mlp.fc2"}
    for theirs, ours in (layers | {"layer_scale": "gamma"}).items():
        rest = rest.replace(theirs, ours)
    return f"stages.{stage}.blocks.{index}.{rest}"


def _from_efficientvit(key: str) -> str:
    """Microsoft's, whose stages GSViT numbers. A later stage begins with its downsampling."""
    if not (found := re.fullmatch(r"(?:patch_embed|(?:blocks)?(\d))\.(\d+)\.(.+)", key)):
        return key
    stage, index = int(found[1] or 0) - 1, int(found[2])
    rest = re.sub(r"\bc\.", "conv.", found[3])
    if stage < 0:
        return f"patch_embed.conv{index // 2 + 1}.{rest}"
    if stage and index < 3:
        return f"stages.{stage}.downsample.{('res1', 'patchmerge', 'res2')[index]}.{rest}"
    return f"stages.{stage}.blocks.{index - 3 * bool(stage)}.{rest}"


def _converted(state: State, network: Any, create: Callable[..., nn.Module]) -> State:
    """Without heads, in timm's layout, and with position embeddings for this size of picture.

    timm converts only as it loads, and then keeps quiet about missing keys. So a hook takes what
    it was about to load.
    """
    wanted, classifiers = network.state_dict(), network.pretrained_cfg.get("classifier") or ()
    classifiers = [classifiers] if isinstance(classifiers, str) else classifiers

    def is_head(key: str) -> bool:
        return key not in wanted and bool(_HEAD.match(key) or key.rpartition(".")[0] in classifiers)

    def watch(parent: nn.Module, *_: object) -> None:
        parent.register_load_state_dict_pre_hook(lambda _, state, *__: offered.append(dict(state)))

    if not (state := {key: tensor for key, tensor in state.items() if not is_head(key)}):
        return {}
    offered: list[State] = []
    try:
        with nn.modules.module.register_module_module_registration_hook(watch):
            create(pretrained=True, pretrained_cfg_overlay={"state_dict": dict(state)})
    except Exception:  # It trips over another network's keys in any way, and they are named next.
        if not offered:  # If it trips over the network's own too, the file is not at fault.
            create(pretrained=True, pretrained_cfg_overlay={"state_dict": dict(wanted)})
    state = offered[0] if offered else state
    return {k: v for k, v in state.items() if not is_head(k) and (k != "mask_token" or k in wanted)}


def _require_match(state: State, wanted: State) -> None:
    counters = ".num_batches_tracked"  # BatchNorm's, which older files lack and nothing reads
    lacking, extra = (
        {key: each for key, each in one.items() if key not in other and not key.endswith(counters)}
        for one, other in ((wanted, state), (state, wanted))
    )
    faults: dict[str, Collection[str]] = {
        "It lacks": lacking,
        "The network has no place for": extra,
        "The shapes differ in": [
            f"{key} ({list(state[key].shape)} for {list(tensor.shape)})"
            for key, tensor in wanted.items()
            if key in state and state[key].shape != tensor.shape
        ],
        "There are NaNs or infinities in": [k for k, v in state.items() if not v.isfinite().all()],
    }
    if found := [f"{fault} {_few(keys)}." for fault, keys in faults.items() if keys]:
        advice = "Check that pretrain.backbone and pretrain.arguments describe the file's network."
        if _alike(lacking, extra):
            advice = (
                "It seems to be this network in a layout that is not converted. Rename its keys to "
                "timm's, and save it again."
            )
        raise UserError(f"its weights do not fit. {' '.join(found)} {advice}")


def _alike(one: State, other: State) -> bool:
    """As many weights, mostly in the same shapes. Layouts split and join a few tensors."""
    counts = [sum(each.numel() for each in state.values()) for state in (one, other)]
    ours, theirs = (Counter(each.shape for each in state.values()) for state in (one, other))
    return 0.95 * max(counts) < min(counts) and 2 * (ours & theirs).total() > len(one)


def _few(keys: Collection[str]) -> str:
    return ", ".join(list(keys)[:3]) + f" and {len(keys) - 3} more" * (len(keys) > 3)
