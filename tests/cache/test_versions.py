"""The cache trusts two version numbers. These tests fail if the results change and they do not.

Raising a version makes its test write new known results: commit them, and delete the old.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from timed_videos import picture, recording, settings, write_video

from surgphase.archive.operations import Operation
from surgphase.cache import features, pictures
from surgphase.config.params import make_params
from surgphase.models import runtime
from surgphase.models.backbone.cnn import CNN, Architecture, Embedder
from surgphase.models.backbone.network import create_network
from surgphase.video.preprocessing import pixels

KNOWN = Path(__file__).with_name("known")
SIZE = 32


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def known(name, version, found):
    path = KNOWN / f"{name}-{version}.npy"
    if not path.exists():
        np.save(path, found)
        pytest.fail(f"{path} is new. Commit it.")
    return np.load(path)


def bordered(number):
    return np.pad(picture(7 * number, 160, 96), [(8, 8), (24, 24), (0, 0)])


def test_the_pictures_are_those_of_their_version():
    times = np.cumsum([0, *[0.04, 0.3, 0.12] * 7]).tolist()
    video = write_video(Path("a.mkv"), times=times, draw=bordered, options={"qp": "0"})
    frames = pictures.cached_frames("id", recording(video), settings(size=SIZE))
    found = np.stack([pixels(jpeg) for jpeg in frames])
    expected = known("pictures", pictures.VERSION, found)
    assert found.shape == expected.shape
    # Processors round differently when they scale.
    assert np.abs(found.astype(int) - expected).mean((1, 2, 3)).max() < 0.7


def seeded_cnn(name, int8=False):
    random = np.random.RandomState(0)  # Its numbers are the same in every version of NumPy.
    state = create_network(name, SIZE).state_dict()
    for key in sorted(state):
        if (shape := state[key].shape) and key.endswith(("weight", "bias", "token", "embed")):
            values = random.normal(0, 1, shape) / (shape[1:].numel() if shape[1:] else 25) ** 0.5
            state[key] = torch.tensor(values + (len(shape) == 1 and "weight" in key)).float()
    architecture = Architecture(name, SIZE, 0.5, [0.4, 0.5, 0.6], [0.2, 0.3, 0.25], int8)
    return CNN(architecture, state)


def embedded(cnn):
    jpegs = [(KNOWN / "picture.jpg").read_bytes()]
    features.write_features(Path("f.parquet"), Embedder(cnn)(jpegs), 1)
    return features.read_features(Path("f.parquet")).numpy()


@pytest.mark.parametrize("name", ["test_resnet.r160_in1k", "test_vit.r160_in1k"])
def test_the_features_are_those_of_their_version(name, monkeypatch):
    fast = embedded(seeded_cnn(name, int8="vit" in name))
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    runtime.precision.cache_clear()
    try:
        exact = embedded(seeded_cnn(name))
    finally:
        runtime.precision.cache_clear()
    expected = known(name.split(".")[0], features.VERSION, exact)
    assert np.linalg.norm(exact - expected) < 2e-3 * np.linalg.norm(expected)
    assert np.linalg.norm(fast - expected) < 5e-2 * np.linalg.norm(expected)


def test_the_keys_are_those_of_their_versions():
    """Another key costs as much as another version: a new field of a setting can cause one."""
    path = pictures.frames_path("id", settings(size=SIZE))
    cnn, operation = (
        seeded_cnn("test_resnet.r160_in1k"),
        Operation("id", 1, "train", None, path.name),
    )
    paths = [path, features.feature_path(cnn, operation)]
    found = np.array([each.name.split("-")[0] for each in paths])
    assert found.tolist() == known("keys", f"{pictures.VERSION}-{features.VERSION}", found).tolist()


def test_a_workers_features_are_filed_under_its_own_precision(monkeypatch):
    cnn, video = seeded_cnn("test_resnet.r160_in1k"), settings(size=SIZE)
    pictures.cached_frames("id", recording(write_video(Path("a.mp4"))), video)
    operation = Operation("id", 2.4, "train", None)
    cluster = make_params(cluster={"address": "tcp://127.0.0.1:1"}).cluster
    own, jobs = features.feature_path(cnn, operation), []

    class Unlike:
        """Stands for a cluster whose one worker has another precision."""

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def map(self, job, operations):
            with monkeypatch.context() as patch:
                patch.setattr(Architecture, "arithmetic", "the worker's")
                jobs.extend(operations)
                return list(map(job, operations))

    monkeypatch.setattr(features, "executor", lambda _: Unlike())
    filed = features.embed(cnn, [operation], video, cluster)["id"]
    assert filed.exists() and not own.exists()
    assert features.embed(cnn, [operation], video, cluster) == {"id": filed}
    assert jobs == [operation]
    assert features.embed(cnn, [operation], video) == {"id": own} and own.exists()
