"""Finding a backbone's pretrained weights. A network never starts at random."""

from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError

from surgphase.config.sections import PretrainSettings
from surgphase.errors import UserError
from surgphase.models.backbone.cnn import CNN, Architecture
from surgphase.models.backbone.network import create_network

# Those that were measured. Larger transformers have outlying activations that 8 bits may not hold.
BEAR_INT8 = {"vit_small_patch14_dinov2"}


def pretrained_cnn(settings: PretrainSettings, size: int) -> CNN:
    name = settings.backbone
    try:
        config = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        config = None
    if config is None:
        raise UserError(
            f"pretrain.backbone: timm has no model {name!r}. "
            "`timm.list_pretrained()` gives the names."
        )
    path = settings.weights or _download(name, config.hf_hub_id)
    if path.suffix != ".safetensors" or not path.is_file():
        raise UserError(
            f"pretrain.weights: {path} is not a .safetensors file that exists. Other formats can "
            "run code when they are loaded; convert them with `safetensors.torch.save_file`."
        )
    int8 = settings.int8 and config.architecture in BEAR_INT8
    colours = list(config.mean), list(config.std)
    architecture = Architecture(name, size, settings.frozen, *colours, int8)
    return CNN(architecture, _load(architecture, path))


def _download(name: str, repository: str | None) -> Path:
    """One anonymous request for a public file, and none once it is in the hub's cache."""
    advice = "Set pretrain.weights to a local .safetensors file, or choose another backbone."
    if not repository:
        raise UserError(f"pretrain.backbone: timm publishes no weights for {name}. {advice}")
    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, "model.safetensors", token=False))
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        raise UserError(
            f"pretrain.backbone: could not download model.safetensors from "
            f"huggingface.co/{repository} ({type(error).__name__}). {advice}"
        ) from None


def _load(architecture: Architecture, path: Path) -> dict[str, torch.Tensor]:
    """timm leaves missing weights at random without a word, so two loads must agree."""
    name, size = architecture.name, architecture.size
    overlay = {"file": str(path), "custom_load": False}
    try:
        first, second = (
            create_network(name, size, pretrained=True, pretrained_cfg_overlay=overlay)
            for _ in range(2)
        )
    except (RuntimeError, SafetensorError, KeyError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"pretrain.weights: {path} does not fit {name}: {cause}") from None
    state, again = first.state_dict(), second.state_dict()
    if missing := [key for key in state if not torch.equal(state[key], again[key])]:
        raise UserError(
            f"pretrain.weights: {path} lacks {len(missing)} of {name}'s weights, such as "
            f"{missing[0]}. Check that pretrain.backbone names the file's architecture."
        )
    try:
        with torch.inference_mode():
            first(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"video.size: {name} cannot take pictures of {size}: {error}") from None
    return state
