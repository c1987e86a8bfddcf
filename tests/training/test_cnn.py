import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from workspaces import BACKBONE, SIZE, write_backbone

from surgphase.config.params import make_params
from surgphase.models.backbone.cnn import CNN, Architecture, Embedder
from surgphase.models.backbone.network import create_network
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.models.outside import OutsideDetector
from surgphase.training.cnn import Footage, fine_tune, with_outside_detector


def footage(seed):
    """Phase 0 has level stripes and phase 1 upright ones."""
    random, labels = np.random.default_rng(seed), np.arange(24) // 12
    jpegs = []
    for label in labels:
        stripes = np.sin(np.indices((SIZE, SIZE))[label] / 2 + random.uniform(0, 6))
        grey = 128 + 80 * stripes + random.normal(0, 10, (SIZE, SIZE))
        Image.fromarray(grey.astype(np.uint8)).convert("RGB").save(jpeg := io.BytesIO(), "JPEG")
        jpegs.append(jpeg.getvalue())
    return Footage(jpegs.__getitem__, labels)


@pytest.fixture(scope="module")
def tune(tmp_path_factory):
    weights = write_backbone(tmp_path_factory.mktemp("cnn") / "weights.safetensors")

    def tune(videos, groups, validation=(), **changes):
        changes = {"backbone": BACKBONE, "weights": weights, "steps": 2, "frozen": 0.6} | changes
        settings = make_params(pretrain=changes).pretrain
        return fine_tune(pretrained_cnn(settings, SIZE), videos, groups, validation, 2, settings, 0)

    return tune


@pytest.mark.parametrize("augmentation", ["strong", "paper"])
def test_fine_tuning_separates_the_phases_and_spares_the_lower_blocks(tune, augmentation):
    def separation(cnn):
        [features] = Embedder(cnn)(map(footage(9).jpeg, range(24)))
        return (features[:12].mean(0) - features[12:].mean(0)).norm()

    options = {"augmentation": augmentation, "learning_rate": 0.003}
    before = tune([footage(0)], [[0]], steps=0, **options)
    after = tune([footage(0)], [[0]], [footage(1)], steps=20, **options)
    assert separation(after) > 2 * separation(before)
    assert {name.split(".")[0] for name in after.tuned[0]} == {"layer3", "layer4"}


def test_a_tuned_top_gives_zeros_where_the_untuned_one_shows_the_outside(tune, tmp_path):
    video, plain = footage(0), tune([footage(0)], [[0]], steps=0)
    Image.new("RGB", (SIZE, SIZE), "blue").save(blue := io.BytesIO(), "JPEG")
    jpegs = [*map(footage(1).jpeg, range(24)), blue.getvalue()]
    tuned = tune([video], [[0]])
    with_outside_detector(tuned.with_untuned(), [video], 2).write(tmp_path / "cnn")
    cnn = CNN.read(tmp_path / "cnn")
    [alone], [both, untuned], [expected] = (Embedder(c)(jpegs) for c in (cnn.only(0), cnn, tuned))
    assert torch.equal(alone, both)
    assert torch.equal(alone[:24], expected[:24])
    assert torch.equal(untuned, Embedder(plain)(jpegs)[0])
    assert not alone[24].any()
    assert cnn.keys[0] != tuned.keys[0]
    assert cnn.weights(0).keys() == cnn.pretrained.keys()

    later = OutsideDetector(alone.shape[1])
    later.fit([(alone[:24].clone, torch.from_numpy(video.labels))], [], 2)
    assert later.views(alone).tolist() == [False] * 24 + [True]


@pytest.mark.parametrize(("reuse", "passed"), [(1, 8 * 32), (4, 2 * 32)])
def test_each_picture_is_read_once_for_several_steps(tune, reuse, passed):
    video, read = footage(0), []
    counted = video._replace(jpeg=lambda index: read.append(index) or video.jpeg(index))
    tune([counted], [[0]], steps=8, reuse=reuse)
    assert len(read) == passed


def test_a_top_owes_nothing_to_labels_outside_its_group(tune):
    videos = [footage(seed) for seed in range(3)]
    scrambled = [videos[0]._replace(labels=np.r_[[1] * 3, [-1] * 5, [0] * 16]), *videos[1:]]
    before, after = (tune(each, [[0, 1, 2], [1, 2]]).keys for each in (videos, scrambled))
    assert before[0] != after[0]
    assert before[1] == after[1]


def test_a_stored_top_gives_the_same_features_alone(tune, tmp_path):
    cnn = tune([footage(0), footage(1)], [[0, 1], [1]])
    cnn.only(1).write(tmp_path / "cnn.safetensors")
    stored = CNN.read(tmp_path / "cnn.safetensors")
    jpegs = [footage(2).jpeg(i) for i in range(11)]
    assert stored.keys == cnn.keys[1:]
    assert torch.equal(Embedder(stored)(jpegs)[0], Embedder(cnn)(jpegs)[1])


def test_an_integer_transformer_is_tuned_and_no_picture_affects_another():
    torch.manual_seed(0)
    shape = Architecture("vit_tiny_patch16_224", SIZE, 0.85, [0.5] * 3, [0.25] * 3, int8=True)
    cnn = CNN(shape, create_network(shape.name, SIZE).state_dict())
    settings = make_params(pretrain={"steps": 2, "batch_size": 8}).pretrain
    cnn = fine_tune(cnn, [footage(0)], [[0]], [footage(1)], 2, settings, 0)
    jpegs, embedder = [footage(2).jpeg(i) for i in range(7, 18)], Embedder(cnn)
    [together] = embedder(jpegs)
    assert torch.equal(together, torch.cat([embedder([jpeg])[0] for jpeg in jpegs]))
    floats = replace(cnn, architecture=replace(shape, int8=False))
    assert (together - Embedder(floats)(jpegs)[0]).norm() < 0.05 * together.norm()
    assert floats.keys != cnn.keys
    assert cnn.tuned[0]["norm.bias"].any()
