import contextlib
import io
import shutil

import numpy as np
import pytest
import torch
from operations import named
from PIL import Image
from safetensors import safe_open
from workspaces import BACKBONE, SIZE, change_settings, write_backbone

from surgphase.config.params import make_params, read_params
from surgphase.models.backbone.cnn import Embedder
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.pipeline.journal import resumable
from surgphase.training.arst import train_arst
from surgphase.training.checkpoints import Checkpoints, Journal
from surgphase.training.cnn import LabelledPictures, fine_tune
from surgphase.training.examples import Example
from surgphase.training.optimiser import Optimiser
from surgphase.training.student import train_student
from surgphase.training.teacher import self_train, train_teacher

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

    return LabelledPictures(jpeg, LABELS)


TRAIN, VAL = [example(seed) for seed in range(3)], [example(9)]


def cnn(folder, journal):
    weights = write_backbone(folder / "backbone.safetensors")
    changes = {"backbone": BACKBONE, "weights": weights, "frozen": 0.6, "steps": 4, "batch_size": 3}
    settings = make_params(pretrain=changes).pretrain
    start, videos = pretrained_cnn(settings, SIZE), [footage(0), footage(1)]
    features = [Embedder(start)(map(each.jpeg, range(len(LABELS)))).clone for each in videos]
    return fine_tune(start, videos, features, [footage(2)], 3, settings, 0, journal).weights


def student(_, journal):
    settings = make_params(student={"steps": 6, "priors": False}).student
    return train_student(TRAIN, [], 3, settings, 0, journal).state_dict()


def teacher(_, journal):
    settings = make_params(teacher={"steps": 3}).teacher
    model = train_teacher(TRAIN, VAL, 3, settings, 0, journal)
    self_train(model, named(TRAIN), VAL, 1, settings, 0, journal)
    return model.state_dict()


def arst(_, journal):
    small = {"steps": 3, "extractor_steps": 3, "width": 8, "heads": 2, "feed_forward": 8}
    return train_arst(TRAIN, VAL, 3, make_params(arst=small).arst, 0, journal).state_dict()


@pytest.mark.parametrize("train", [cnn, student, teacher, arst])
def test_training_that_is_killed_twice_repeats_no_step_and_ends_the_same(train, steps, tmp_path):
    def journal():
        return Journal(Checkpoints(tmp_path / "saved", 0), {}) / "model"

    unbroken = Journal(curves={}) / "model"
    expected, total = train(tmp_path, unbroken), steps["taken"]
    steps["taken"] = 0
    for steps["limit"] in (2, total - 2):
        with pytest.raises(Killed):
            train(tmp_path, journal())
    for name in list(unbroken.curves)[:1]:
        with safe_open(tmp_path / f"saved/{name}.safetensors", "pt") as file:
            assert file.keys() and unbroken.curves[name].loss
    torch.testing.assert_close(train(tmp_path, resumed := journal()), expected, rtol=0, atol=0)
    assert resumed.curves == unbroken.curves != {}
    assert steps["taken"] == total


def test_a_loop_resumes_by_its_name_and_not_by_its_turn(tmp_path, steps):
    saving = Checkpoints(tmp_path, 0)
    student(None, Journal(saving, {}) / "first")
    student(None, (journal := Journal(saving, {})) / "second")
    student(None, journal / "first")
    assert steps["taken"] == 20
    with pytest.raises(ValueError, match="two training loops are named 'first'"):
        student(None, journal / "first")


def test_short_training_saves_nothing(tmp_path):
    teacher(tmp_path, Journal(Checkpoints(tmp_path / "saved", 36_000)) / "teacher")
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("change", "resumes"),
    [
        (lambda root: change_settings(root, cluster={"address": "tcp://127.0.0.1:1"}), True),
        (lambda root: change_settings(root, student={"hidden": 3}), True),
        (lambda root: change_settings(root, teacher={"hidden": 3}), False),
        (lambda root: (root / "work/code/teacher").write_text("another version"), False),
        (lambda root: shutil.copy(*sorted(root.glob("work/features/miniset/*"))), False),
    ],
)
def test_a_stage_resumes_only_from_the_same_inputs(change, resumes, workspace_copy, steps):
    change_settings(workspace_copy, checkpoint_seconds=0)
    steps["limit"] = 4
    with contextlib.chdir(workspace_copy):
        with pytest.raises(Killed), resumable("teacher", read_params()) as journal:
            student(None, journal / "student")
        change(workspace_copy)
        with resumable("teacher", read_params()) as journal:
            student(None, journal / "student")
    assert steps["taken"] == (10 if resumes else 14)
    assert not any((workspace_copy / "work/checkpoints").iterdir())


def test_a_stage_does_not_resume_in_another_arithmetic(tmp_path, steps, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dvc.yaml").write_text("stages: {pretrain: {params: [], deps: []}}")
    monkeypatch.setattr("surgphase.models.backbone.kernels.has_integers", lambda: True)
    monkeypatch.setattr("surgphase.models.backbone.kernels.largest_code", lambda: 255)
    params, steps["limit"] = make_params(checkpoint_seconds=0), 4
    with pytest.raises(Killed), resumable("pretrain", params) as journal:
        student(None, journal / "student")
    monkeypatch.setattr("surgphase.models.backbone.kernels.largest_code", lambda: 127)
    with resumable("pretrain", params) as journal:
        student(None, journal / "student")
    assert steps["taken"] == 14
