import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from mock_gpu import mock_gpu
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional as F
from workspaces import BACKBONE, SIZE, write_backbone

from surgphase.config.params import make_params
from surgphase.models.backbone.cnn import CNN, Architecture, Embedder
from surgphase.models.backbone.network import create_network
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.training import cnn as training
from surgphase.training.cnn import LabelledPictures, fine_tune


def footage(seed):
    """Phase 0 has level stripes and phase 1 upright ones."""
    random, labels = np.random.default_rng(seed), np.arange(24) // 12
    jpegs = []
    for label in labels:
        stripes = np.sin(np.indices((SIZE, SIZE))[label] / 2 + random.uniform(0, 6))
        grey = 128 + 80 * stripes + random.normal(0, 10, (SIZE, SIZE))
        Image.fromarray(grey.astype(np.uint8)).convert("RGB").save(jpeg := io.BytesIO(), "JPEG")
        jpegs.append(jpeg.getvalue())
    return LabelledPictures(jpegs.__getitem__, labels)


def features(cnn, video):
    return Embedder(cnn)(map(video.jpeg, range(len(video.labels))))


def counted(video, read):
    return video._replace(jpeg=lambda index: read.append(index) or video.jpeg(index))


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    weights = write_backbone(tmp_path_factory.mktemp("cnn") / "weights.safetensors")
    chosen = {"backbone": BACKBONE, "weights": weights, "frozen": 0.6}
    return pretrained_cnn(make_params(pretrain=chosen).pretrain, SIZE)


def tune(cnn, videos, validation=(), untuned=None, **changes):
    settings = make_params(pretrain={"steps": 2} | changes).pretrain
    fetch = [features(cnn, untuned or each).clone for each in videos]
    return fine_tune(cnn, videos, fetch, validation, 2, settings, 0)


@pytest.mark.parametrize("augmentation", ["strong", "paper"])
def test_fine_tuning_separates_the_phases_and_spares_the_lower_blocks(backbone, augmentation):
    def separation(cnn):
        rows = features(cnn, footage(9))
        return (rows[:12].mean(0) - rows[12:].mean(0)).norm()

    options = {"augmentation": augmentation, "learning_rate": 0.003, "anchor": 0}
    after = tune(backbone, [footage(0)], [footage(1)], steps=20, **options)
    assert separation(after) > 2 * separation(backbone)
    changed = (
        name for name, each in after.weights.items() if not each.equal(backbone.weights[name])
    )
    assert {name.split(".")[0] for name in changed} == {"layer3", "layer4"}


def test_an_outside_view_within_a_phase_stays_unlike_the_field(backbone, monkeypatch):
    Image.new("RGB", (SIZE, SIZE), "blue").save(blue := io.BytesIO(), "JPEG")
    jpeg, labels = footage(0)
    video = LabelledPictures(lambda index: blue.getvalue() if index < 3 else jpeg(index), labels)

    def likeness():
        rows = features(tune(backbone, [video], steps=20, learning_rate=0.003), video)
        return F.cosine_similarity(rows[:1], rows[3:]).max()

    apart = likeness()
    monkeypatch.setattr(training.OutsideDetector, "fit", lambda *_: None)
    assert apart < likeness() - 0.2


def test_the_anchor_holds_the_features_near_the_pretrained_ones(backbone):
    def moved(anchor):
        tuned = tune(backbone, [footage(0)], steps=20, learning_rate=0.003, anchor=anchor)
        return 1 - F.cosine_similarity(*(features(c, footage(1)) for c in (tuned, backbone))).mean()

    assert moved(16) < moved(0) / 2


@pytest.mark.parametrize(("reuse", "passed"), [(1, 8 * 32), (4, 2 * 32)])
def test_each_picture_is_read_once_for_several_steps(backbone, reuse, passed):
    video, read = footage(0), []
    tune(backbone, [counted(video, read)], untuned=video, steps=8, reuse=reuse)
    assert len(read) == passed


def test_a_run_that_resumes_within_a_later_bank_gets_the_same_batches():
    def draw(count):
        return torch.randint(10**6, (count,)), torch.rand(count, 1 + 16, 2)

    settings = make_params(pretrain={"batch_size": 128}).pretrain
    whole = list(training._batches(draw, settings, range(21), 0))
    resumed = list(training._batches(draw, settings, range(11, 21), 0))
    torch.testing.assert_close(resumed, whole[11:], rtol=0, atol=0)
    uses = torch.cat([drawn for drawn, _ in whole[:16]]).unique(return_counts=True)[1]
    assert uses.tolist() == [settings.reuse] * 512


@pytest.mark.parametrize(("share", "patches"), [(0.25, 4), (1, 16)])
def test_the_class_token_and_the_registers_are_never_dropped(share, patches):
    torch.manual_seed(0)
    tokens = torch.arange(5 + 16).expand(40, -1)[:, :, None]
    kept = training._drop_patches(tokens, share)[:, :, 0]
    assert kept[:, :5].tolist() == [[0, 1, 2, 3, 4]] * 40
    assert {len(each.unique()) for each in kept} == {5 + patches}
    assert len(kept.unique()) == 5 + 16


def test_a_video_gives_pictures_by_how_much_of_it_has_a_phase(backbone):
    whole, from_whole, from_click = footage(0), [], []
    click = whole._replace(labels=np.r_[[-1] * 11, 0, 1, [2] * 11])
    videos = [counted(whole, from_whole), counted(click, from_click)]
    tune(backbone, videos, untuned=whole, steps=12, reuse=1)
    assert set(from_click) == {11, 12}
    assert 8 < len(from_whole) / len(from_click) < 18


def test_the_checkpoint_is_an_ordinary_one(backbone, tmp_path):
    tuned, path = tune(backbone, [footage(0)]), tmp_path / "cnn.safetensors"
    tuned.write(path)
    create_network(BACKBONE, SIZE).load_state_dict(load_file(path))
    chosen = {"backbone": BACKBONE, "weights": path, "frozen": 0.6}
    named = pretrained_cnn(make_params(pretrain=chosen).pretrain, SIZE)
    assert named.key == CNN.read(path).key == tuned.key != backbone.key


def test_a_picture_that_stays_on_screen_is_embedded_once(backbone, monkeypatch):
    (a, b), embedder, seen = map(footage(0).jpeg, (0, 23)), Embedder(backbone), []
    expected, batch = embedder([a, b, a])[[0, 0, 0, 1, 2, 2]], embedder.batch
    monkeypatch.setattr(embedder, "batch", lambda jpegs: seen.extend(jpegs) or batch(jpegs))
    assert torch.equal(embedder([a, a, a, b, a, a]), expected)
    assert seen == [a, b, a]


def test_a_transformer_is_tuned_alike_on_a_gpu():
    torch.manual_seed(0)
    small = {"depth": 2, "embed_dim": 24}
    shape = Architecture("vit_tiny_patch16_224", SIZE, 0.5, [0.5] * 3, [0.25] * 3, False, small)
    cnn = CNN(shape, shape.create().state_dict())

    def result():
        return features(tune(cnn, [footage(0)], batch_size=4, learning_rate=0.01), footage(1))

    with mock_gpu():
        on_gpu = result()
    moved = (on_gpu - features(cnn, footage(1))).norm()
    assert (on_gpu - result()).norm() < moved / 4


def test_an_integer_transformer_is_tuned_and_no_picture_affects_another():
    torch.manual_seed(0)
    shape = Architecture("vit_tiny_patch16_224", SIZE, 0.85, [0.5] * 3, [0.25] * 3, int8=True)
    cnn = CNN(shape, create_network(shape.name, SIZE).state_dict())
    cnn = tune(cnn, [footage(0)], [footage(1)], batch_size=8)
    jpegs, embedder = [footage(2).jpeg(i) for i in range(7, 18)], Embedder(cnn)
    together = embedder(jpegs)
    assert torch.equal(together, torch.cat([embedder([jpeg]) for jpeg in jpegs]))
    floats = replace(cnn, architecture=replace(shape, int8=False))
    assert (together - Embedder(floats)(jpegs)).norm() < 0.05 * together.norm()
    assert floats.key != cnn.key
    assert cnn.weights["norm.bias"].any()
