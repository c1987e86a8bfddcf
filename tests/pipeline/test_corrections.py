"""What a correction costs, in a workspace whose CNN is fine-tuned. Stages run in-process."""

import contextlib
import json
import runpy
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from reviewing import imported, new_task, submit
from sabotage import add_video, versions
from workspaces import change_settings, make_workspace

import surgphase
from surgphase.archive.inventory import inspect_data
from surgphase.archive.operations import FOUND
from surgphase.archive.preflight import preflight
from surgphase.archive.tuning import TUNING_SET
from surgphase.cache import pictures
from surgphase.cache.features import features_in, read_features
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.models.teacher import Teacher
from surgphase.pipeline.datasets import student_examples, teacher_datasets
from surgphase.pipeline.manifests import EVALUATED, MINISET

TO_LABELS = ["scan", "sample", "frames", "embed", "teacher", "self_train", "pseudo_label"]
REVIEW = "start,end,phase,source,overrules\n100,130,ClippingCutting,reviewed,no\n"
KEEPS = "Keeps the CNN, and learns any changed labels from cached features."


def stages(*names):
    for name in names:
        runpy.run_path(f"stages/{name}.py", run_name="__main__")


def next_run():
    lines, _ = preflight(inspect_data(read_params()), read_params())
    first = lines.index("The next run:") + 1
    return [line.strip() for line in lines[first + 1 : lines.index("", first)]]  # Less the rate


def features(name):
    return read_features(features_in(workspace.FEATURES, name))


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """synthetic01 and 02 are annotated, 03 tests, and 04 and 05 are unlabelled."""
    root = tmp_path_factory.mktemp("tuned")
    make_workspace(root, unlabelled=2, seconds=240, height=48)
    change_settings(
        root,
        video={"fps": 0.5},
        pretrain={"fine_tune": True},
        student={"videos": 1, "steps": 1},
        teacher={"steps": 1},
    )
    with contextlib.chdir(root):
        stages(*TO_LABELS[:3], "pretrain", *TO_LABELS[3:], "cases", "student", "export")
    return root


@pytest.fixture
def here(labelled, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(labelled, tmp_path / "workspace", symlinks=True))


def test_the_student_reads_a_bounded_number_of_videos(here):
    examples, _ = student_examples(read_params())
    assert sorted(each.manual for each in examples) == [False, True, True]


def test_predict_computes_the_pipelines_features(here, monkeypatch):
    given, label = [], Teacher.label
    monkeypatch.setattr(Teacher, "label", lambda self, x, _: given.append(x) or label(self, x))
    predictor, video = surgphase.load(workspace.MODEL), workspace.VIDEOS / "synthetic05.mp4"
    predictor.predict(video)
    assert torch.equal(given[0], features("synthetic05"))


def test_corrections_reach_the_teacher_and_touch_no_pixels(here, monkeypatch):
    tuning, teacher = TUNING_SET.path.read_bytes(), workspace.TEACHER.read_bytes()
    before = versions(workspace.CACHE / "videos")
    for name in ("synthetic04", "synthetic05"):
        (workspace.ANNOTATIONS / f"{name}.review.csv").write_text(REVIEW)
    annotation = workspace.ANNOTATIONS / "synthetic01.csv"
    boundary = annotation.read_text().splitlines()[2].split(",")[1]
    annotation.write_text(annotation.read_text().replace(boundary, str(float(boundary) - 3)))
    assert next_run() == [KEEPS, "Decodes no video."]
    monkeypatch.delattr(pictures, "sample_in_child")

    stages(*TO_LABELS, "student")
    assert TUNING_SET.path.read_bytes() == tuning  # All that `pretrain` learns from
    assert workspace.TEACHER.read_bytes() != teacher
    written = dict(versions(workspace.CACHE / "videos").items() - before.items())
    assert not [path for path in written if path.suffix in (".arrow", ".parquet")]
    assert (
        "100,130,ClippingCutting,1,reviewed" in (workspace.LABELS / "synthetic05.csv").read_text()
    )


def test_a_moved_boundary_stays_where_it_was_put_through_the_next_run(here):
    def boundaries():
        rows = pd.read_csv(workspace.LABELS / "synthetic05.csv").itertuples()
        return [(b.start, a.phase, b.phase) for a, b in pairwise(rows) if a.phase != b.phase]

    task = new_task("synthetic05")
    regions = task["predictions"][0]["result"]
    spans = {
        each["id"]: ((span["start"] - 1) / 5, span["end"] / 5)
        for each in regions
        if each["id"].startswith("segment") and (span := each["value"]["ranges"][0])
    }
    first, second = max(pairwise(spans), key=lambda pair: np.diff(spans[pair[0]]))
    (start, was), (_, end) = spans[first], spans[second]
    [phases] = (each[1:] for each in boundaries() if abs(each[0] - was) < 0.2)
    moved = round(was) - 9
    imported(submit(task, edit={first: (start, moved), second: (moved, end)}))
    stages(*TO_LABELS)
    assert [each for each in boundaries() if moved - 5 < each[0] < was + 5] == [(moved, *phases)]


@pytest.mark.parametrize("reason", ["", "it is odd"])
def test_held_out_videos_get_what_predict_gives(here, monkeypatch, reason):
    monkeypatch.setattr(Teacher, "unfamiliar", lambda *_: reason)
    stages("evaluate")
    predictor, video = surgphase.load(workspace.MODEL), workspace.VIDEOS / "synthetic03.mp4"
    for using, timelines in EVALUATED.read().predicted.items():
        assert timelines["synthetic03"] == predictor.predict(video, using)
        assert any(each.confidence for each in timelines["synthetic03"].segments) != bool(reason)


def test_check_says_what_the_next_run_will_embed(here):
    add_video(Path(), "new", 1)
    keeps, embeds = next_run()
    assert keeps == KEEPS and embeds.startswith("Embeds 1 videos")
    (workspace.ANNOTATIONS / "synthetic04.csv").write_text("start,end,phase\n0,170,Preparation\n")
    tunes, embeds = next_run()
    assert "Fine-tunes the CNN, since the annotated videos have grown" in tunes
    assert embeds.startswith("Embeds 6 videos")


def test_without_fine_tuning_a_new_annotation_embeds_nothing(here):
    change_settings(Path(), pretrain={"fine_tune": False})
    stages("sample", "frames", "pretrain", "embed")
    before = versions(workspace.CACHE / "videos")
    (workspace.ANNOTATIONS / "synthetic04.csv").write_text("start,end,phase\n0,170,Preparation\n")
    assert next_run() == [KEEPS, "Decodes no video."]
    stages("scan", "sample", "frames", "embed")
    assert TUNING_SET.read() == [] and versions(workspace.CACHE / "videos") == before
    assert len(teacher_datasets(read_params())) == 1 + 3


def test_folds_hold_out_only_videos_that_the_cnn_was_not_fine_tuned_on(here):
    assert len(teacher_datasets(read_params())) == 1
    stages("cases", "evaluate", "report")
    assert not {"cross_validation", "estimate"} & json.loads(workspace.METRICS.read_bytes()).keys()
    assert "The evidence is too thin" in workspace.REPORT.read_text()

    later = {each.name: each.operation.id for each in FOUND.read() if not each.operation.timeline}
    for name in later:
        (workspace.ANNOTATIONS / f"{name}.csv").write_text("start,end,phase\n0,20,Preparation\n")
    stages("scan", "sample", "frames", "embed")
    _, *folds = teacher_datasets(read_params())
    assert sorted(video for each in folds for video in each.held_out) == sorted(later.values())
    assert all(set(MINISET.read().tuned_on) < each.train.keys() for each in folds)
