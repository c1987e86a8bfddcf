"""Finding a backbone's pretrained weights. A network never starts at random."""

import copy
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from surgphase.config.sections import PretrainSettings
from surgphase.errors import UserError
from surgphase.models.backbone.checkpoint import read_checkpoint
from surgphase.models.backbone.cnn import CNN, Architecture, picture_batch
from surgphase.models.backbone.network import make_integer, unfuse_attention
from surgphase.models.runtime import cpu_has_integers, cpu_precision

HUB = "hf-hub:"
# The error that 8 bits may add to the features, as a share of how much they differ among pictures.
INT8_TOLERANCE = 0.2  # It adds 4% to their variance.
INT8_PICTURES = 16


def pretrained_cnn(settings: PretrainSettings, size: int) -> CNN:
    """Where it asks for 8 bits, `checked_int8` has the last word."""
    architecture, repository, files = _source(settings, size)
    network = _trial(architecture)
    key = "pretrain.weights" if settings.weights else "pretrain.backbone"
    if not (path := _download(key, repository, files) if repository else settings.weights):
        raise UserError(
            f"pretrain.backbone: timm has no weights for {settings.backbone} on Hugging Face. "
            "Name a checkpoint in pretrain.weights, or choose another backbone."
        )
    if not path.is_file():
        raise UserError(
            f"pretrain.weights: there is no file {path}. Give its path from the workspace, or "
            f"{HUB}OWNER/NAME/FILE."
        )
    try:
        read_checkpoint(path, network, architecture.create, settings.prefix)
    except UserError as error:
        raise UserError(f"{key}: {path} cannot be {architecture.name}'s: {error}") from None
    int8 = settings.int8 and type(network) is VisionTransformer
    return CNN(replace(architecture, int8=int8), network.state_dict())


def check_backbone(settings: PretrainSettings, size: int) -> None:
    """Raise what `pretrained_cnn` would, as far as can be told without a download."""
    name = settings.backbone
    if name.startswith(HUB) and not _cached(name.removeprefix(HUB), "config.json"):
        return
    architecture, repository, _ = _source(settings, size)
    if repository:
        _trial(architecture)
    else:
        pretrained_cnn(settings, size)


def checked_int8(cnn: CNN, jpegs: Sequence[bytes]) -> CNN:
    """`cnn`, keeping 8-bit arithmetic only if these pictures' features bear it.

    It runs on the CPU even beside a GPU, since the model may go on to a machine without one.
    """
    shape = cnn.architecture
    if shape.int8 and cpu_has_integers() and len(jpegs) > 1:
        error = int8_error(cnn, jpegs)
        if error <= INT8_TOLERANCE:
            return cnn
        print(f"8-bit arithmetic is off: it would change these pictures' features by {error:.0%}.")
    return replace(cnn, architecture=replace(shape, int8=False))


@torch.no_grad()
def int8_error(cnn: CNN, jpegs: Sequence[bytes]) -> float:
    """The distance from float32's features, over their distance from their own mean."""
    exact = cnn.architecture.create()
    exact.load_state_dict(cnn.weights)
    rounded = copy.deepcopy(exact)
    unfuse_attention(rounded, cpu_precision())
    make_integer(rounded, cpu_precision())
    pictures = cnn.architecture.scale(picture_batch(jpegs))
    truth, fast = (torch.cat([f(p) for p in pictures.split(4)]) for f in (exact, rounded))
    return float((fast - truth).norm() / (truth - truth.mean(0)).norm())


def _source(settings: PretrainSettings, size: int) -> tuple[Architecture, str | None, list[str]]:
    """With the repository of its weights, if they are on the hub, and their possible names."""
    name, arguments = settings.backbone, settings.arguments
    config: dict[str, Any]
    if name.startswith(HUB):
        repository = name.removeprefix(HUB)
        path = _download("pretrain.backbone", repository, ["config.json"])
        try:
            described = json.loads(path.read_bytes())
            name, config = described["architecture"], described.get("pretrained_cfg", described)
            arguments = (described.get("model_args") or {}) | arguments
        except ValueError, KeyError, TypeError:
            raise UserError(
                f"pretrain.backbone: {repository} is not in timm's format. Name its architecture "
                f"here, and its file as pretrain.weights: {HUB}{repository}/FILE."
            ) from None
        config["hf_hub_id"] = repository
    else:
        try:
            known = timm.get_pretrained_cfg(name)
        except RuntimeError:  # The architecture exists, but not the part after the dot.
            known, name = None, ""
        config = known.to_dict() if known else {}
    if not timm.is_model(name):
        raise UserError(
            f"pretrain.backbone: timm has no model {settings.backbone!r}. `timm.list_pretrained()` "
            f"gives the names, and one on Hugging Face is written {HUB}OWNER/NAME."
        )
    mean = list(settings.mean or config.get("mean") or IMAGENET_DEFAULT_MEAN)
    std = list(settings.std or config.get("std") or IMAGENET_DEFAULT_STD)
    licence = None if settings.weights else config.get("license")
    architecture = Architecture(name, size, settings.frozen, mean, std, False, arguments, licence)
    if settings.weights:
        found = re.fullmatch(f"{HUB}([^/]+/[^/]+)/(.+)", settings.weights.as_posix())
        return (architecture, found[1], [found[2]]) if found else (architecture, None, [])
    # timm gives the name of a pickle, and prefers the safetensors file that usually lies beside it.
    named = config.get("hf_hub_filename") or "pytorch_model.bin"
    safe = re.sub(r"\.\w+$", ".safetensors", named.replace("pytorch_model", "model"))
    return architecture, config.get("hf_hub_id"), [safe, named]


def _trial(architecture: Architecture) -> nn.Module:
    """The network with random weights, if it turns a picture into a row of features."""
    name, size = architecture.name, architecture.size
    try:
        network = architecture.create()
        with torch.no_grad():
            [_] = network(torch.zeros(1, 3, size, size)).shape[1:]
    except Exception as error:  # timm's networks check their arguments in many ways, or in none.
        usual = config.input_size[-1] if (config := timm.get_pretrained_cfg(name)) else 224
        # If it fails as timm defines it too, the fault is in the software, not in the settings.
        replace(architecture, size=usual, arguments={}).create()(torch.zeros(1, 3, usual, usual))
        key = "video.size or pretrain.arguments" if architecture.arguments else "video.size"
        raise UserError(
            f"{key}: {name} gives no features for pictures of {size}: "
            f"{' '.join(str(error).split())[:200]}. Its usual size is {usual}."
        ) from None
    return network


def _cached(repository: str, file: str) -> Path | None:
    name, _, revision = repository.partition("@")
    try:
        path = try_to_load_from_cache(name, file, revision=revision or None)
    except ValueError:
        raise UserError(f"pretrain: {repository!r} is not written as OWNER/NAME.") from None
    return Path(path) if isinstance(path, str) else None


def _download(key: str, repository: str, files: Sequence[str]) -> Path:
    """The first of the files that exists: by anonymous requests, and none once it is cached."""
    name, _, revision = repository.partition("@")
    for file in files:
        if cached := _cached(repository, file):
            return cached
    try:
        for file in files:
            try:
                return Path(hf_hub_download(name, file, revision=revision or None, token=False))
            except EntryNotFoundError as error:
                if isinstance(error, LocalEntryNotFoundError):  # The hub did not answer.
                    raise
        cause = "there is no such file"
    except (httpx.HTTPError, OSError, RuntimeError, ValueError) as error:
        cause = _cause(error)
    raise UserError(
        f"{key}: could not download {files[0]} from {constants.ENDPOINT}/{name}: {cause}. "
        "A firewall must allow HTTPS to huggingface.co, and to hf.co with all its subdomains. "
        "Set HTTPS_PROXY for a proxy, and SSL_CERT_FILE if it has its own certificate. "
        "Or download the file elsewhere, and name it in pretrain.weights."
    )


def _cause(error: BaseException) -> str:
    """What the network said. The hub's client wraps that in general advice."""
    while error.__cause__:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"HTTP {status}, so the name is wrong, the model needs a login, or a proxy refused"
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}".rstrip(".: ")
