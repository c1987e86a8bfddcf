import argparse
import io
import json
import re
import threading
import warnings
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import load_file, save, save_file
from torchvision.models.convnext import CNBlockConfig, ConvNeXt
from workspaces import BACKBONE, SIZE, write_backbone

from surgphase.config.params import make_params
from surgphase.errors import UserError
from surgphase.models.backbone import pretrained
from surgphase.models.backbone.cnn import CNN
from surgphase.models.runtime import cpu_has_integers

VIT = {"backbone": "vit_tiny_patch16_224", "arguments": {"depth": 2, "embed_dim": 24}}
OLD_FORMAT = {"_use_new_zipfile_serialization": False}
DINO_HEAD = {"head.mlp.0.weight": torch.ones(8, 8), "head.last_layer.weight_g": torch.ones(8, 1)}


def settings(**changes):
    return make_params(pretrain={"backbone": BACKBONE} | changes).pretrain


def load(**changes):
    return pretrained.pretrained_cnn(settings(**changes), SIZE)


@pytest.fixture
def saved(tmp_path):
    def write(checkpoint, **options):
        torch.save(checkpoint, tmp_path / "checkpoint.pth", **options)
        return tmp_path / "checkpoint.pth"

    return write


def shaken(network, seed=0):
    """With no weight left as it starts, so that one which fails to load shows."""
    torch.manual_seed(seed)
    for weight in network.state_dict().values():
        if weight.is_floating_point():
            weight += 0.1 * torch.rand_like(weight) - 0.05
    return network.eval()


def stock(backbone=BACKBONE, arguments=None, seed=0, **options):
    return shaken(timm.create_model(backbone, num_classes=0, **(arguments or {}), **options), seed)


def under(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def assert_gives(cnn, reference):
    network = cnn.architecture.create()
    network.load_state_dict(cnn.weights)
    pictures = torch.randn(2, 3, SIZE, SIZE)
    torch.testing.assert_close(network(pictures), reference(pictures), atol=1e-4, rtol=1e-3)


def test_a_local_file_gives_every_weight(tmp_path):
    path = write_backbone(tmp_path / "w.safetensors")
    state = load(weights=path).weights
    assert all(torch.equal(state[name], tensor) for name, tensor in load_file(path).items())


@pytest.mark.parametrize(
    "layout",
    [
        lambda ours, _: ours | {"fc.weight": torch.ones(5, 96)},
        lambda ours, _: {"state_dict": under("module.", ours), "epoch": 3},
        lambda ours, _: {k: v for k, v in ours.items() if "num_batches" not in k},
        lambda ours, other: {"model": other, "model_ema": ours},
        lambda ours, other: {
            "student": under("module.backbone.", other),
            "teacher": under("backbone.", ours) | DINO_HEAD,
            "optimizer": {"state": {0: {"exp_avg": ours["conv1.0.weight"]}}},
            "args": argparse.Namespace(out=Path("runs"), loss=np.float64(0.5)),
        },
        lambda ours, _: under("backbone_img.model.", ours) | {"backbone_text.w": torch.ones(9)},
    ],
    ids=["classifier", "parallel", "no counters", "average", "DINO", "SurgVLP"],
)
def test_the_backbone_is_found_in_a_checkpoint(saved, layout):
    ours = stock()
    assert_gives(load(weights=saved(layout(ours.state_dict(), stock(seed=1).state_dict()))), ours)


def test_half_precision_is_read(saved):
    ours = stock().half()
    assert_gives(load(weights=saved(ours.state_dict())), ours.float())


def test_the_format_before_torch_1_6_is_read(saved):
    ours = stock()
    state = ours.state_dict()
    state["bn1.bias"] = torch.cat([state["bn1.weight"], state["bn1.bias"]]).double().chunk(2)[1]
    notes = {"best": np.float64(0.5), "args": argparse.Namespace(), "none": torch.ones(0)}
    assert_gives(load(weights=saved({"state_dict": state} | notes, **OLD_FORMAT)), ours)


def test_so_are_the_strings_of_python_2(saved):
    path = saved({"state_dict": (ours := stock()).state_dict(), "note": "abc"}, **OLD_FORMAT)
    data = path.read_bytes().replace(b"X\x03\0\0\0abc", b"U\x03\xff\xfe\x80")
    path.write_bytes(data.replace(b"X\x07\0\0\0storage", b"U\x07storage"))
    assert_gives(load(weights=path), ours)


def test_two_networks_need_a_prefix(saved):
    ours = stock()
    path = saved({"encoder_k": stock(seed=1).state_dict(), "encoder_q": ours.state_dict()})
    with pytest.raises(UserError, match=r"pretrain\.prefix to one: encoder_k\., encoder_q\."):
        load(weights=path)
    assert_gives(load(weights=path, prefix="encoder_q"), ours)
    with pytest.raises(UserError, match=r"no key starts with pretrain\.prefix, encoder\."):
        load(weights=path, prefix="encoder")


def test_a_masked_autoencoder_loses_its_decoder_and_takes_the_size_of_the_pictures(saved):
    ours = stock(**VIT)
    extra = {"mask_token": torch.ones(1, 1, 8), "decoder_blocks.0.norm1.weight": torch.ones(8)}
    colours = {"mean": [0.3, 0.2, 0.2], "std": [0.25, 0.2, 0.2]}
    cnn = load(weights=saved({"model": ours.state_dict() | extra}), **VIT, **colours)
    ours.set_input_size(SIZE)
    assert_gives(cnn, ours)
    grey = cnn.architecture.scale(torch.full((1, 3, 1, 1), 255 * 0.4))
    assert grey.flatten().tolist() == pytest.approx([0.4, 1, 1])


@pytest.mark.parametrize("chunks", ["blocks.", "blocks.0."])
def test_dinov2s_own_layout_with_registers(saved, chunks):
    model = VIT | {"backbone": "vit_small_patch14_reg4_dinov2"}
    ours = stock(**model, img_size=SIZE)
    state = {key.replace("blocks.", chunks): each for key, each in ours.state_dict().items()}
    state["register_tokens"], state["mask_token"] = state.pop("reg_token"), torch.ones(1, 24)
    state["pos_embed"] = torch.cat([torch.ones(1, 1, 24), state["pos_embed"]], 1)
    state["cls_token"] = state["cls_token"] - 1
    assert_gives(load(weights=saved(state), **model), ours)


def test_torchvisions_convnext_gives_torchvisions_features(saved):
    dims = [8, 16, 24, 32]
    blocks = [CNBlockConfig(a, b, 2) for a, b in zip(dims, [*dims[1:], None], strict=True)]
    theirs = shaken(ConvNeXt(blocks, layer_scale=1))
    path = saved({"teacher": under("backbone.", theirs.state_dict()) | DINO_HEAD})
    theirs.classifier[2] = torch.nn.Identity()
    cnn = load(weights=path, backbone="convnext_large", arguments={"dims": dims, "depths": [2] * 4})
    assert_gives(cnn, theirs)


def test_a_caformer_with_plain_relu_in_its_authors_layout(saved, tmp_path):
    ours = stock("caformer_s18", {"mlp_act": torch.nn.ReLU, "act1_layer": torch.nn.ReLU})
    names = {
        r"^stem\.norm": "downsample_layers.0.post_norm",
        r"^stem": "downsample_layers.0",
        r"stages\.(\d)\.downsample\.norm": r"downsample_layers.\1.pre_norm",
        r"stages\.(\d)\.downsample": r"downsample_layers.\1",
        r"\.blocks": "",
        r"^head\.": "",
    }
    state = {}
    for key, tensor in ours.state_dict().items():
        for pattern, theirs in names.items():
            key = re.sub(pattern, theirs, key)
        state[key] = tensor.squeeze((2, 3)) if tensor.shape[2:] == (1, 1) else tensor
    relu = {"mlp_act": "nn.ReLU", "act1_layer": "nn.ReLU"}
    cnn = load(weights=saved(state | DINO_HEAD), backbone="caformer_s18", arguments=relu)
    cnn.write(tmp_path / "cnn.safetensors")
    assert_gives(CNN.read(tmp_path / "cnn.safetensors"), ours)


@pytest.mark.parametrize(
    "stages",
    [["evit.0", "evit.1", "evit.2", "evit.3"], ["patch_embed", *map("blocks{}".format, "123")]],
)
def test_an_efficientvit_in_gsvits_layout_or_microsofts(saved, stages):
    small = {"embed_dim": [16, 16, 32], "num_heads": [2, 2, 2], "depth": [1, 2, 1]}
    ours = stock("efficientvit_m5", small, img_size=SIZE)
    rows = [
        [*ours.patch_embed],
        *([*each.downsample.children(), *each.blocks] for each in ours.stages),
    ]
    state = {
        key.replace(".conv.", ".c."): tensor
        for name, row in zip(stages, rows, strict=True)
        for key, tensor in torch.nn.Sequential(*row).state_dict(prefix=f"{name}.").items()
    }
    assert_gives(load(weights=saved(state), backbone="efficientvit_m5", arguments=small), ours)


def test_a_layout_that_is_not_converted_is_named_as_such(saved):
    state = {key.replace("layer", "encoder_"): each for key, each in stock().state_dict().items()}
    with pytest.raises(UserError, match="a layout that is not converted"):
        load(weights=saved(state))


@pytest.mark.parametrize("gone", ["layer2", "bn1.running_var", "layer3.0.bn1"])
def test_a_file_that_lacks_weights_is_refused(tmp_path, gone):
    path = write_backbone(tmp_path / "w.safetensors")
    save_file({k: v for k, v in load_file(path).items() if not k.startswith(gone)}, path)
    with pytest.raises(UserError, match=f"It lacks {gone}"):
        pretrained.check_backbone(settings(weights=path), SIZE)


@pytest.mark.parametrize(
    ("model", "other", "fault"),
    [
        ({}, {"layers": (1, 2, 1, 1)}, r"no place for layer2\.1\."),
        (VIT, {"depth": 3, "embed_dim": 24}, r"no place for blocks\.2\."),
        (VIT, {"depth": 2, "embed_dim": 48}, r"cls_token \(\[1, 1, 48\] for \[1, 1, 24\]\)"),
    ],
)
def test_a_deeper_or_wider_networks_file_is_refused(saved, model, other, fault):
    with pytest.raises(UserError, match=fault):
        load(weights=saved(stock(model.get("backbone", BACKBONE), other).state_dict()), **model)


def test_another_architectures_file_and_a_diverged_one_are_refused(saved):
    with pytest.raises(UserError, match=r"pretrain\.weights.* lacks conv1.*Check that pretrain"):
        load(weights=saved(stock(**VIT).state_dict()))
    with pytest.raises(UserError, match=r"NaNs or infinities in bn1\.bias"):
        load(weights=saved(stock().state_dict() | {"bn1.bias": stock().bn1.bias * torch.nan}))


@pytest.mark.parametrize("how", [{}, OLD_FORMAT])
def test_no_code_in_a_checkpoint_runs(saved, tmp_path, how):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(UserError, match=r"it would run .*open"):
        load(weights=saved({"model": stock().state_dict(), "extra": Touch()}, **how))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("name", ["absent.pth", "page.pth", "page.safetensors", "empty.bin"])
def test_what_is_no_checkpoint_is_refused(tmp_path, name):
    if "absent" not in name:
        (tmp_path / name).write_text("<html>Sign in</html>" * ("page" in name))
    with pytest.raises(UserError, match=name):
        load(weights=tmp_path / name)


@pytest.mark.parametrize("how", [{}, OLD_FORMAT])
def test_a_file_that_is_cut_short_or_garbled_loads_or_gets_a_plain_message(saved, how):
    path = saved(stock().state_dict(), **how)
    whole, random = np.fromfile(path, np.uint8), np.random.default_rng(0)
    for length in (1, 20, 300, 5000, len(whole) - 9):
        whole[:length].tofile(path)
        with pytest.raises(UserError, match=r"checkpoint\.pth.*damaged"):
            load(weights=path)
    for _ in range(15):
        garbled = whole.copy()
        garbled[random.integers(3000)] = random.integers(256)
        garbled.tofile(path)
        with suppress(UserError), warnings.catch_warnings(action="ignore"):
            load(weights=path)


@pytest.mark.parametrize("error", [TypeError, RuntimeError])
@pytest.mark.parametrize(
    "broken",
    [
        "torch.load",
        "torch.serialization.get_unsafe_globals_in_checkpoint",
        "timm.create_model",
        "timm.models._builder.load_pretrained",
    ],
)
def test_a_librarys_fault_is_not_blamed_on_the_file(saved, monkeypatch, broken, error):
    path = saved(stock().state_dict())
    monkeypatch.setattr(broken, Mock(side_effect=error("changed")))
    with pytest.raises(error, match="changed"):
        load(weights=path)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"backbone": "no_such_net"}, "no_such_net"),
        ({"backbone": "resnet18.no_such_weights"}, "no_such_weights"),
        ({"backbone": "timm/resnet18"}, "hf-hub:OWNER/NAME"),
        ({"arguments": {"depht": 2}}, r"pretrain\.arguments.*depht"),
        ({"arguments": {"checkpoint_path": "x"}}, "checkpoint_path is not an argument"),
        ({"arguments": {"global_pool": ""}}, "gives no features"),
    ],
)
def test_a_network_that_cannot_be_built_is_refused(changes, fault):
    with pytest.raises(UserError, match=fault):
        pretrained.check_backbone(settings(**changes), SIZE)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in on loopback. Its `files` are by repository and name."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = server.files.get(self.path.replace("/resolve/main", "")[1:])
            server.requests.append(self.headers)
            self.send_response(server.status or (200 if body else 404))
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("X-Error-Code", "" if body or server.status else "EntryNotFound")
            self.send_header("ETag", f'"{len(body or "")}"')
            self.send_header("Content-Length", str(len(body or "")))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD() or b"")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.status = {}, [], None
        url, download = f"http://127.0.0.1:{server.server_port}", pretrained.hf_hub_download
        monkeypatch.setattr(
            pretrained, "hf_hub_download", lambda *a, **k: download(*a, endpoint=url, **k)
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HF_TOKEN", "secret")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_hub_model_brings_its_arguments_colours_and_licence_once(hub):
    ours, config = stock(**VIT, img_size=SIZE), {"mean": [0.1, 0.2, 0.3], "license": "cc-by-nc-4.0"}
    described = {"architecture": VIT["backbone"], "model_args": VIT["arguments"]}
    hub.files["lab/net/config.json"] = json.dumps(described | {"pretrained_cfg": config}).encode()
    hub.files["lab/net/model.safetensors"] = save(ours.state_dict())
    pretrained.check_backbone(settings(backbone="hf-hub:lab/net"), SIZE)
    assert not hub.requests
    cnn = load(backbone="hf-hub:lab/net")
    assert_gives(cnn, ours)
    assert [cnn.architecture.mean, cnn.architecture.licence] == list(config.values())
    assert not any("Authorization" in headers for headers in hub.requests)
    hub.requests.clear()
    assert load(backbone="hf-hub:lab/net").architecture == cnn.architecture
    assert not hub.requests


def test_a_checkpoint_on_the_hub_is_named_by_its_file(hub, saved):
    ours = stock()
    hub.files["lab/net/v1/best.pth"] = saved({"model": ours.state_dict()}).read_bytes()
    cnn = load(weights="hf-hub:lab/net/v1/best.pth")
    assert_gives(cnn, ours)
    assert cnn.architecture.licence is None


@pytest.mark.parametrize(("status", "cause"), [(None, "no such file"), (403, "HTTP 403")])
def test_a_failed_download_gives_its_cause_and_the_hosts(hub, status, cause):
    hub.status = status
    with pytest.raises(UserError, match=rf"{cause}.*huggingface\.co.*hf\.co.*pretrain\.weights"):
        load()


def test_a_fault_in_the_hubs_client_is_not_blamed_on_the_firewall(hub, monkeypatch):
    monkeypatch.setattr(pretrained, "hf_hub_download", Mock(side_effect=KeyError("changed")))
    with pytest.raises(KeyError, match="changed"):
        load()


@pytest.mark.skipif(not cpu_has_integers(), reason="This processor has no fast 8-bit products.")
def test_integers_are_kept_only_if_the_features_bear_them(saved, capsys):
    def jpeg(seed):
        pixels = np.random.default_rng(seed).integers(0, 256, (2, 2, 3), np.uint8)
        Image.fromarray(pixels).resize((SIZE, SIZE)).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    jpegs, path = list(map(jpeg, range(6))), saved(stock(**VIT).state_dict())
    cnn = load(weights=path, **VIT)
    assert pretrained.checked_int8(cnn, jpegs).architecture.int8
    assert not pretrained.checked_int8(cnn, []).architecture.int8
    assert not load(weights=path, int8=False, **VIT).architecture.int8

    # One huge activation, which the next layer ignores, leaves no levels for the others.
    spoilt = {key: tensor.clone() for key, tensor in cnn.weights.items()}
    spoilt["blocks.0.norm1.bias"][0], spoilt["blocks.0.attn.qkv.weight"][:, 0] = 1e5, 0
    assert not pretrained.checked_int8(replace(cnn, weights=spoilt), jpegs).architecture.int8
    assert "8-bit arithmetic is off" in capsys.readouterr().out
