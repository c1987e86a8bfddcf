import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

from surgphase.models.backbone.kernels import IntegerLinear, quantise, restore, softmax
from surgphase.models.backbone.network import create_network, make_integer, unfuse_attention
from surgphase.models.runtime import has_integers

needs_integers = pytest.mark.skipif(not has_integers(), reason="needs an x86 processor and no GPU")


@pytest.mark.parametrize("largest", [127, 255])
def test_a_code_is_within_half_a_step_of_its_number(largest):
    random = np.random.default_rng(0)
    x = random.standard_t(2, (40, 131)) * 10.0 ** random.integers(-8, 8, (40, 1))
    x[0], x[1], x[2], x[3] = 0, abs(x[1]), -abs(x[2]), 5
    codes, ranges = quantise(x.astype(np.float32), largest)
    low, step = ranges.T[:, :, None].astype(float)
    assert codes.max() == largest
    assert (abs(low + step * codes - x) <= 0.501 * step).all()
    spread = x.max(1, initial=0) - x.min(1, initial=0)
    np.testing.assert_allclose(largest * step[1:, 0], spread[1:], rtol=1e-5)


def test_gelu_is_torchs():
    x = torch.cat([torch.linspace(-9, 9, 1001), torch.tensor([-1e6, 1e6])])[None]
    y, zeros = x.numpy().copy(), np.zeros(x.shape[1], np.float32)
    restore(y, np.float32([[0, 1]]), zeros, zeros, True)
    np.testing.assert_allclose(y, F.gelu(x), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (-300, 3), (300, 3), (0, 1e4), (0, 0)])
def test_softmax_is_torchs(offset, scale):
    torch.manual_seed(0)
    scores = (offset + scale * torch.randn(20, 257)).bfloat16()
    expected = scores.float().softmax(-1)
    softmax(scores.view(torch.int16).numpy())
    torch.testing.assert_close(scores.float(), expected, rtol=5e-3, atol=1e-6)


@needs_integers
@pytest.mark.parametrize("bias", [True, False])
def test_a_layer_is_near_the_float_one(bias):
    torch.manual_seed(0)
    linear, x = nn.Linear(96, 40, bias).requires_grad_(False), torch.randn(3, 7, 96)
    layer = IntegerLinear(linear.weight, linear.bias)
    assert (layer(x) - linear(x)).norm() < 0.02 * linear(x).norm()


@needs_integers
def test_sums_do_not_saturate_without_vnni():
    check = (
        "import torch; from surgphase.models.backbone.kernels import IntegerLinear\n"
        "for rows in (1, 257):\n"
        "    y = IntegerLinear(torch.ones(64, 384))(torch.ones(rows, 384))\n"
        "    torch.testing.assert_close(y, torch.full((rows, 64), 384.0))"
    )
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", check], env=limited, check=True)


@needs_integers
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.inference_mode()
def test_a_network_is_near_the_float_one(dtype):
    torch.manual_seed(0)
    network, pictures = (
        create_network("vit_tiny_patch16_224", 64, depth=3),
        torch.randn(5, 3, 64, 64),
    )
    reference = timm.create_model("vit_tiny_patch16_224", num_classes=0, img_size=64, depth=3)
    reference.load_state_dict(network.state_dict())
    unfuse_attention(network, dtype)
    make_integer(network, dtype)
    assert sum(isinstance(each, IntegerLinear) for each in network.modules()) == 10
    expected = reference(pictures)
    assert (network(pictures) - expected).norm() < 0.05 * (expected - expected.mean(0)).norm()
