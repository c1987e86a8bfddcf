"""A published checkpoint as timm's weights: whatever its nesting, prefix and layout, or an error.

Every weight of the network must come from the file. All else in that part of the file must be a
head, since leftover blocks mean that it belongs to another network.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from surgphase.errors import UserError
from surgphase.models.backbone.migration import weights_and_gate
from surgphase.models.weights import State

# What training puts on top of a backbone: classifiers, projections, and a masked autoencoder's end.
_HEAD = re.compile(r"(\w*heads?|head_\w+|fc|classifier|pre_logits|AuxLogits|decoder\w*)(\.|$)")
_PREFERRED = re.compile(r"teacher|(^|[._])ema")  # The averaged one of two copies, by convention
_NOTES = ("argparse.", "numpy.", "pathlib.")  # Types in which checkpoints note how they were made
_LEGACY = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")  # Opens the format before zip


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
    if _LEGACY in start:
        raise UserError(
            "it has the format of torch before 1.6, which cannot be read without running its code. "
            "If you trust it, convert it: `torch.save(torch.load(OLD, 'cpu', weights_only=False), "
            "NEW)`."
        )
    try:
        return _unpickled(path)
    except Exception as error:  # A damaged pickle fails in any way.
        with NamedTemporaryFile() as sound:  # If this one fails too, the file is not at fault.
            torch.save(torch.ones(1), sound.name)
            _unpickled(Path(sound.name))
        cause = error if isinstance(error, UserError) else type(error).__name__
    raise UserError(
        f"it is damaged, or holds more than weights ({cause}). Download it again, or save only "
        "the network's `state_dict()`."
    )


def _unpickled(path: Path) -> object:
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    if code := [name for name in foreign if not name.startswith(_NOTES)]:
        raise UserError(f"it would run {_few(sorted(code))}")
    with torch.serialization.safe_globals([(_Note, name) for name in foreign]):
        return torch.load(path, map_location="cpu", weights_only=True)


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
    """From the layouts that timm does not convert: torchvision's ConvNeXt and DINOv2's chunks."""
    renamed = {}
    for key, tensor in state.items():
        other = re.sub(r"^blocks\.\d+\.(?=\d+\.)", "blocks.", _from_torchvision(key))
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
    faults = {
        "It lacks": [key for key in wanted if key not in state and not key.endswith(counters)],
        "The network has no place for": [
            key for key in state if key not in wanted and not key.endswith(counters)
        ],
        "The shapes differ in": [
            f"{key} ({list(state[key].shape)} for {list(tensor.shape)})"
            for key, tensor in wanted.items()
            if key in state and state[key].shape != tensor.shape
        ],
        "There are NaNs or infinities in": [k for k, v in state.items() if not v.isfinite().all()],
    }
    if found := [f"{fault} {_few(keys)}." for fault, keys in faults.items() if keys]:
        advice = "Check that pretrain.backbone and pretrain.arguments describe the file's network."
        raise UserError(f"its weights do not fit. {' '.join(found)} {advice}")


def _few(keys: Collection[str]) -> str:
    return ", ".join(list(keys)[:3]) + f" and {len(keys) - 3} more" * (len(keys) > 3)
