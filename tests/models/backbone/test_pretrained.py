import pytest
import torch
from safetensors.torch import load_file, save_file
from workspaces import BACKBONE, SIZE, write_backbone

from surgphase.config.params import make_params
from surgphase.errors import UserError
from surgphase.models.backbone import pretrained


def load(**changes):
    settings = make_params(pretrain={"backbone": BACKBONE} | changes).pretrain
    return pretrained.pretrained_cnn(settings, SIZE)


def test_a_local_file_gives_every_weight(tmp_path):
    path = write_backbone(tmp_path / "w.safetensors")
    state = load(weights=path).pretrained
    assert all(torch.equal(state[name], tensor) for name, tensor in load_file(path).items())


def test_a_file_that_lacks_weights_is_refused(tmp_path):
    path = write_backbone(tmp_path / "w.safetensors")
    save_file({k: v for k, v in load_file(path).items() if not k.startswith("layer2")}, path)
    with pytest.raises(UserError, match=r"lacks .* such as layer2"):
        load(weights=path)


def test_another_architectures_file_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"pretrain\.weights"):
        load(weights=write_backbone(tmp_path / "w.safetensors", "test_vit"))


@pytest.mark.parametrize("name", ["absent.safetensors", "pickle.pth", "junk.safetensors"])
def test_what_is_no_safetensors_file_is_refused(tmp_path, name):
    if "absent" not in name:
        torch.save({}, tmp_path / name)
    with pytest.raises(UserError, match=name):
        load(weights=tmp_path / name)


@pytest.mark.parametrize("name", ["no_such_net", "resnet18.no_such_weights"])
def test_an_unknown_backbone_is_refused(name):
    with pytest.raises(UserError, match=name):
        load(backbone=name)


def test_a_failed_download_says_what_to_do(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(pretrained, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(pretrained, "hf_hub_download", offline)
    with pytest.raises(UserError, match=r"Set pretrain\.weights"):
        load()
