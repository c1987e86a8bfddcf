import pytest
import timm
import torch

from surgphase.models.backbone.network import create_network, cut, unfuse_attention


@pytest.mark.parametrize(
    ("name", "shared"),
    [
        ("vit_tiny_patch16_224", True),
        ("convnext_atto", True),
        ("test_resnet", True),
        ("mobilenetv3_small_050", True),
        ("test_vit", False),
        ("hrnet_w18_small", False),
    ],
)
def test_trunk_and_top_together_are_timms_network(name, shared):
    torch.manual_seed(0)
    network = create_network(name, 64)
    size = {"img_size": 64} if "vit" in name else {}
    reference = timm.create_model(name, num_classes=0, **size).eval()
    reference.load_state_dict(network.state_dict())
    unfuse_attention(network, torch.float32)
    trunk, top = cut(network, 0.7, 64)
    pictures = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(top(trunk(pictures)), reference(pictures), atol=1e-4, rtol=1e-4)
    assert bool(list(trunk.parameters())) == shared
    assert not any(each.requires_grad for each in trunk.parameters())
    assert any(each.requires_grad for each in top.parameters())


@pytest.mark.parametrize("frozen", [0, 0.5, 0.99])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit_tiny_patch16_224", {"reg_tokens": 4, "no_embed_class": True}),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}),
        ("vit_tiny_patch16_224", {"global_pool": "map", "class_token": False}),
        ("vit_tiny_patch16_224", {"qk_norm": True}),
        ("deit_tiny_distilled_patch16_224", {}),
    ],
)
def test_the_shortcuts_change_no_kind_of_transformer(name, options, frozen):
    torch.manual_seed(0)
    options = options | {"depth": 2, "embed_dim": 24}
    network = create_network(name, 48, **options)
    reference = timm.create_model(name, num_classes=0, img_size=48, **options).eval()
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    reference.load_state_dict(network.state_dict())
    unfuse_attention(network, torch.float32)
    trunk, top = cut(network, frozen, 48)
    pictures = torch.randn(2, 3, 48, 48)
    torch.testing.assert_close(top(trunk(pictures)), reference(pictures), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "name", ["caformer_s18", "convformer_s18", "poolformer_s12", "pit_ti_224", "davit_tiny"]
)
def test_networks_that_timm_groups_badly_or_not_at_all_tune_their_last_blocks(name, monkeypatch):
    monkeypatch.setattr("timm.layers.weight_init._trunc_normal_", lambda *_: None)  # It is slow.
    torch.manual_seed(0)
    network = create_network(name, 64)
    trunk, top = cut(network, 0.85, 64)
    pictures = torch.randn(1, 3, 64, 64)
    features = top(trunk(pictures))
    torch.testing.assert_close(features, network(pictures))
    features[0, 0].backward()
    tuned = sum(each.numel() for each in network.parameters() if each.grad is not None)
    assert 0.05 < tuned / sum(each.numel() for each in network.parameters()) < 0.6


def test_lean_attention_gives_timms_gradients():
    torch.manual_seed(0)
    network = create_network("vit_tiny_patch16_224", 48, depth=2)
    reference = timm.create_model("vit_tiny_patch16_224", num_classes=0, img_size=48, depth=2)
    reference.load_state_dict(network.state_dict())
    unfuse_attention(network, torch.float32)
    pictures, target = torch.randn(3, 3, 48, 48), torch.randn(3, 192)
    for each in (network, reference):
        (each(pictures) * target).sum().backward()
    ours, theirs = ({n: p.grad for n, p in m.named_parameters()} for m in (network, reference))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)
