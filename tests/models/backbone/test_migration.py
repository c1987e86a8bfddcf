import io
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image
from workspaces import BACKBONE, SIZE

from surgphase.config.params import make_params
from surgphase.models.backbone.cnn import CNN, Architecture, Embedder
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.models.weights import write_weights

SHAPE = Architecture(BACKBONE, SIZE, 0.6, [0.5] * 3, [0.25] * 3, int8=False)


def jpeg(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), np.uint8)
    Image.fromarray(pixels).resize((SIZE, SIZE)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("gated", [False, True])
def test_a_cnn_of_format_2_gives_the_features_that_it_gave(tmp_path, tuned, gated):
    torch.manual_seed(0)
    jpegs, pretrained = list(map(jpeg, range(6))), SHAPE.create().state_dict()
    top = {name: 2 * each for name, each in pretrained.items() if tuned and "layer4" in name}
    expected = Embedder(CNN(SHAPE, pretrained | top))(jpegs)

    detector = {}
    if gated:  # Outside is what correlates less with the first picture than half of them do.
        untuned = Embedder(CNN(SHAPE, pretrained))(jpegs)
        correlations, look = untuned.corrcoef()[0], untuned[:1] - untuned[0].mean()
        detector = {"looks": look / look.norm(), "usual": correlations.quantile(0.5) + 0.1}
        detector |= {"reach": torch.tensor(0.1), "weight": torch.zeros(96)}
        expected[correlations.argsort()[:3]] = 0
    groups = {"pretrained/": pretrained, "0/": top, "0/outside.": detector}
    state = {group + name: t for group, each in groups.items() for name, t in each.items()}
    old, new = tmp_path / "old.safetensors", tmp_path / "new.safetensors"
    write_weights(old, state | {"tops": torch.tensor(1)}, asdict(SHAPE))

    CNN.read(old).write(new)  # As a workspace that starts from the bundle does
    for path in (old, new):
        assert torch.equal(Embedder(CNN.read(path))(jpegs), expected)
        settings = make_params(pretrain={"backbone": BACKBONE, "weights": path}).pretrain
        torch.testing.assert_close(pretrained_cnn(settings, SIZE).weights, pretrained | top)
