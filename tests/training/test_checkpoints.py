import contextlib
import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from workspaces import BACKBONE, SIZE, change_settings, write_backbone

from surgphase.config.params import make_params, read_params
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.pipeline.journal import resumable
from surgphase.training.arst import train_arst
from surgphase.training.checkpoints import checkpoints
from surgphase.training.cnn import Footage, fine_tune
from surgphase.training.examples import Example
from surgphase.training.optimiser import Optimiser, recording
from surgphase.training.teacher import Videos, train_teacher
from surgphase.training.temporal import train_temporal

LABELS = np.repeat([0, 1, 2], 8)


class Killed(Exception):
    pass


@pytest.fixture
def steps(monkeypatch):
    """Counts the optimiser's steps, and is killed in place of step number `limit`."""
    counter, step = {"taken": 0, "limit": None}, Optimiser.step

    def counted(self, losses):
        if counter["taken"] == counter["limit"]:
            counter["limit"] = None
            raise Killed
        step(self, losses)
        counter["taken"] += 1

    monkeypatch.setattr(Optimiser, "step", counted)
    return counter


def example(seed):
    labels = torch.from_numpy(LABELS)
    features = torch.randn(24, 6, generator=torch.Generator().manual_seed(seed)) + labels[:, None]
    return Example(lambda: features, labels)


def footage(seed):
    def jpeg(index):
        pixels = np.random.default_rng([seed, index]).integers(0, 80, (SIZE, SIZE, 3), np.uint8)
        Image.fromarray(pixels + 80 * int(LABELS[index])).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    return Footage(jpeg, LABELS)


TRAIN, VAL = [example(seed) for seed in range(3)], [example(9)]


def cnn(folder):
    weights = write_backbone(folder / "backbone.safetensors")
    changes = {"backbone": BACKBONE, "weights": weights, "frozen": 0.6, "steps": 4, "batch_size": 3}
    settings = make_params(pretrain=changes).pretrain
    start, videos = pretrained_cnn(settings, SIZE), [footage(0), footage(1)]
    return fine_tune(start, videos, [[0, 1]], [footage(2)], 3, settings, 0).tuned[0]


def student(_):
    settings = make_params(student={"steps": 6, "priors": False}).student
    return train_temporal("cnn-lstm", TRAIN, [], 3, settings, 0).state_dict()


def teacher(_):
    settings = make_params(teacher={"steps": 3}).teacher
    return train_teacher([Videos(TRAIN, VAL)] * 3, 3, settings, 0)[0].state_dict()


def arst(_):
    small = {"steps": 3, "extractor_steps": 3, "width": 8, "heads": 2, "feed_forward": 8}
    return train_arst(TRAIN, VAL, 3, make_params(arst=small).arst, 0).state_dict()


@pytest.mark.parametrize("train", [cnn, student, teacher, arst])
def test_training_that_is_killed_twice_repeats_no_step_and_ends_the_same(train, steps, tmp_path):
    with recording() as curves:
        expected, total = train(tmp_path), steps["taken"]
    steps["taken"] = 0
    for steps["limit"] in (2, total - 2):
        with pytest.raises(Killed), checkpoints(tmp_path / "saved", 0):
            train(tmp_path)
    with safe_open(tmp_path / "saved/0.safetensors", "pt") as file:
        assert file.keys()
    with checkpoints(tmp_path / "saved", 0), recording() as resumed:
        torch.testing.assert_close(train(tmp_path), expected, rtol=0, atol=0)
    assert resumed == curves and curves[0].loss
    assert steps["taken"] == total


def test_short_training_saves_nothing(tmp_path):
    with checkpoints(tmp_path / "saved", 36_000):
        teacher(tmp_path)
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("change", "resumes"),
    [
        (lambda root: change_settings(root, cluster={"address": "tcp://127.0.0.1:1"}), True),
        (lambda root: change_settings(root, student={"hidden": 3}), True),
        (lambda root: change_settings(root, teacher={"hidden": 3}), False),
        (lambda root: (root / "work/code/teacher").write_text("another version"), False),
        (lambda root: shutil.copy(*sorted(root.glob("work/features/miniset/0/*"))), False),
    ],
)
def test_a_stage_resumes_only_from_the_same_inputs(change, resumes, workspace_copy, steps):
    change_settings(workspace_copy, checkpoint_seconds=0)
    steps["limit"] = 4
    with contextlib.chdir(workspace_copy):
        with pytest.raises(Killed), resumable("teacher", read_params()):
            student(None)
        change(workspace_copy)
        with resumable("teacher", read_params()):
            student(None)
    assert steps["taken"] == (10 if resumes else 14)
    assert not any((workspace_copy / "work/checkpoints").iterdir())


def test_a_stage_does_not_resume_in_another_arithmetic(tmp_path, steps, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dvc.yaml").write_text("stages: {pretrain: {params: [], deps: []}}")
    monkeypatch.setattr("surgphase.models.backbone.kernels.has_integers", lambda: True)
    monkeypatch.setattr("surgphase.models.backbone.kernels.largest_code", lambda: 255)
    params, steps["limit"] = make_params(checkpoint_seconds=0), 4
    with pytest.raises(Killed), resumable("pretrain", params):
        student(None)
    monkeypatch.setattr("surgphase.models.backbone.kernels.largest_code", lambda: 127)
    with resumable("pretrain", params):
        student(None)
    assert steps["taken"] == 14
