import pytest
import timm
import torch

from surgphase.config.params import make_params
from surgphase.models.backbone.cnn import CNN, Architecture, Embedder
from surgphase.models.backbone.kernels import IntegerLinear, LeanAttention
from surgphase.models.backbone.network import create_network, cut, unfreeze, unfuse_attention
from surgphase.models.runtime import has_integers


@pytest.mark.parametrize(
    "name", ["vit_tiny_patch16_224", "convnext_atto", "test_resnet", "mobilenetv3_small_050"]
)
def test_trunk_and_top_together_are_timms_network(name):
    torch.manual_seed(0)
    network = create_network(name, 64)
    size = {"img_size": 64} if "vit" in name else {}
    reference = timm.create_model(name, num_classes=0, **size).eval()
    reference.load_state_dict(network.state_dict())
    unfuse_attention(network, torch.float32)
    tuned = unfreeze(network, 0.7)
    trunk, top = cut(network)
    pictures = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(top(trunk(pictures)), reference(pictures), atol=1e-4, rtol=1e-4)
    assert not trunk(pictures).requires_grad
    top(trunk(pictures))[0, 0].backward()
    assert 0 < len(tuned) < len(list(reference.parameters()))
    assert all(each.grad is not None for each in tuned.values())


@pytest.mark.skipif(not has_integers(), reason="needs an x86 processor and no GPU")
def test_the_default_backbone_takes_every_shortcut():
    """They depend on how timm builds its blocks, and a change there would only make it slower."""
    name = make_params().pretrain.backbone
    shape = Architecture(name, 28, 0.85, [0.5] * 3, [0.25] * 3, int8=True)
    network = Embedder(CNN(shape, shape.create().state_dict()))._network
    assert all(type(block.attn) is LeanAttention for block in network.blocks)
    assert sum(type(each) is IntegerLinear for each in network.modules()) == 4 * 12 - 2
    assert all(type(block.mlp.act) is torch.nn.Identity for block in network.blocks[1:])
    shapes = []
    for part in (network.blocks[-1].attn, network.blocks[-1].mlp):
        part.register_forward_hook(lambda _, __, tokens: shapes.append(tokens.shape))
    network(torch.zeros(2, 3, 28, 28))
    assert shapes == [(2, 1, 384)] * 2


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
    unfreeze(network, frozen)
    trunk, top = cut(network)
    pictures = torch.randn(2, 3, 48, 48)
    assert not trunk(pictures).requires_grad
    torch.testing.assert_close(top(trunk(pictures)), reference(pictures), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "name", ["caformer_s18", "convformer_s18", "poolformer_s12", "pit_ti_224", "davit_tiny"]
)
def test_networks_that_timm_groups_badly_or_not_at_all_tune_their_last_blocks(name, monkeypatch):
    monkeypatch.setattr("timm.layers.weight_init._trunc_normal_", lambda *_: None)  # It is slow.
    torch.manual_seed(0)
    network = create_network(name, 64)
    unfreeze(network, 0.85)
    network(torch.randn(1, 3, 64, 64))[0, 0].backward()
    tuned = sum(each.numel() for each in network.parameters() if each.grad is not None)
    assert 0.05 < tuned / sum(each.numel() for each in network.parameters()) < 0.6


def test_lean_attention_gives_timms_gradients():
    torch.manual_seed(0)
    network = create_network("vit_tiny_patch16_224", 48, depth=2).requires_grad_()
    reference = timm.create_model("vit_tiny_patch16_224", num_classes=0, img_size=48, depth=2)
    reference.load_state_dict(network.state_dict())
    unfuse_attention(network, torch.float32)
    pictures, target = torch.randn(3, 3, 48, 48), torch.randn(3, 192)
    for each in (network, reference):
        (each(pictures) * target).sum().backward()
    ours, theirs = ({n: p.grad for n, p in m.named_parameters()} for m in (network, reference))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)
