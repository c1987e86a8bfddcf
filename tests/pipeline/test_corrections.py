"""What a correction costs, in a workspace that is sampled coarse to fine. Stages run in-process."""

import contextlib
import runpy
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from reviewing import imported, new_task, submit
from sabotage import add_video, contents, versions
from workspaces import change_settings, make_workspace

import surgphase
from surgphase.archive.inventory import inspect_data
from surgphase.archive.operations import FOUND
from surgphase.archive.preflight import preflight
from surgphase.archive.tuning import STRIDE
from surgphase.cache import pictures
from surgphase.cache.features import features_in, read_features
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.errors import UserError
from surgphase.models.outside import OutsideDetector
from surgphase.models.teacher import Teacher
from surgphase.pipeline.datasets import student_examples
from surgphase.pipeline.manifests import EVALUATED, LABELLED, TUNING
from surgphase.review.exporting import outside_views
from surgphase.video.recording import VideoError

TO_LABELS = ["scan", "sample", "frames", "embed", "teacher", "self_train", "pseudo_label"]
REVIEW = "start,end,phase,source,overrules\n100,130,ClippingCutting,reviewed,no\n"
KEEPS = "Keeps the CNN, and learns any changed labels from cached features."


def stages(*names):
    for name in names:
        runpy.run_path(f"stages/{name}.py", run_name="__main__")


def next_run():
    lines, _ = preflight(inspect_data(read_params()), read_params())
    first = lines.index("The next run:") + 1
    return [line.strip() for line in lines[first : lines.index("", first)]]


def features(name):
    return read_features(features_in(workspace.FEATURES, name))


def pictures_in(rows):
    return len(rows.unique(dim=0))


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """synthetic01 and 02 are annotated, 03 tests, and 04 and 05 are unlabelled."""
    root = tmp_path_factory.mktemp("coarse")
    make_workspace(root, unlabelled=2, seconds=240, height=48)
    change_settings(root, video={"fps": 2}, student={"videos": 1, "steps": 1}, teacher={"steps": 1})
    with contextlib.chdir(root):
        stages(*TO_LABELS[:3], "pretrain", *TO_LABELS[3:], "student", "export")
    return root


@pytest.fixture
def here(labelled, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(labelled, tmp_path / "workspace", symlinks=True))


def test_only_unannotated_training_videos_are_sampled_sparsely(here):
    assert STRIDE.read().seconds >= 2
    for entry in FOUND.read():
        rows = features(entry.name)
        assert len(rows) == np.ceil(2 * entry.operation.duration)
        sparse = entry.name in ("synthetic04", "synthetic05")
        assert (
            pictures_in(rows) < 0.6 * len(rows) if sparse else pictures_in(rows) > 0.9 * len(rows)
        )


def test_the_student_reads_every_sample_of_a_bounded_number_of_videos(here):
    examples, _ = student_examples(read_params())
    assert sorted(each.manual for each in examples) == [False, True, True]
    assert all(pictures_in(each.features()) > 0.9 * len(each.labels) for each in examples)


def test_predict_computes_the_pipelines_features(here, monkeypatch):
    given, label = [], Teacher.label
    monkeypatch.setattr(Teacher, "label", lambda self, x: given.append(x) or label(self, x))
    predictor, video = surgphase.load(workspace.MODEL), workspace.VIDEOS / "synthetic05.mp4"
    predictor.predict(video)
    predictor.predict(video, dense=True)
    assert torch.equal(given[0], features("synthetic05"))
    assert pictures_in(given[1]) > 1.5 * pictures_in(given[0])


def test_corrections_reach_the_teacher_and_touch_no_pixels(here, monkeypatch):
    tuning, teacher = TUNING.path.read_bytes(), workspace.TEACHER.read_bytes()
    before = versions(workspace.CACHE / "videos")
    for name in ("synthetic04", "synthetic05"):
        (workspace.ANNOTATIONS / f"{name}.review.csv").write_text(REVIEW)
    annotation = workspace.ANNOTATIONS / "synthetic01.csv"
    boundary = annotation.read_text().splitlines()[2].split(",")[1]
    annotation.write_text(annotation.read_text().replace(boundary, str(float(boundary) - 3)))
    assert next_run() == [KEEPS, "Decodes no video."]
    monkeypatch.delattr(pictures, "sample_in_child")

    stages(*TO_LABELS, "student")
    assert TUNING.path.read_bytes() == tuning  # All that `pretrain` learns from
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
        assert timelines["synthetic03"] == predictor.predict(video, using, dense=True)
        assert any(each.confidence for each in timelines["synthetic03"].segments) != bool(reason)


def test_check_says_what_the_next_run_will_embed(here):
    add_video(Path(), "new", 1)
    keeps, embeds, _ = next_run()
    assert keeps == KEEPS and embeds.startswith("Embeds 1 videos") and "coarse to fine" in embeds
    (workspace.ANNOTATIONS / "synthetic04.csv").write_text("start,end,phase\n0,170,Preparation\n")
    tunes, dense, *_ = next_run()
    assert "Fine-tunes the CNN, since the annotated videos have grown" in tunes
    assert dense.startswith("Embeds every sample of 4 videos")


def test_a_copy_for_review_is_blurred_by_every_sample(here, monkeypatch):
    looked_at = []

    def views(_, rows):
        looked_at.append(pictures_in(rows) / len(rows))
        return torch.arange(len(rows)) == 101

    monkeypatch.setattr(OutsideDetector, "views", views)
    [video] = (each for each in LABELLED.read() if each.entry.name == "synthetic05")
    assert (50.5, 51) in outside_views(video, read_params())
    assert min(looked_at) > 0.9
    change_settings(Path(), video={"size": 96})
    with pytest.raises(UserError, match="dvc repro"):
        outside_views(video, read_params())


def test_without_fine_tuning_a_new_annotation_embeds_only_its_own_video(here):
    change_settings(Path(), pretrain={"fine_tune": False})
    stages("sample", "frames", "pretrain", "embed")
    tuning, before = TUNING.path.read_bytes(), versions(workspace.CACHE / "videos")
    (workspace.ANNOTATIONS / "synthetic04.csv").write_text("start,end,phase\n0,170,Preparation\n")
    keeps, embeds = next_run()
    assert keeps == KEEPS and embeds.startswith("Embeds every sample of 1 videos")
    stages("scan", "sample", "frames", "embed")
    assert TUNING.path.read_bytes() == tuning
    written = dict(versions(workspace.CACHE / "videos").items() - before.items())
    [annotated] = (each.operation.id for each in FOUND.read() if each.name == "synthetic04")
    assert {path.parent.name for path in written} == {annotated}


def test_folds_read_features_that_no_label_has_touched(here):
    def views():
        return [contents(workspace.MINISET_FEATURES / view) for view in "01"]

    before = views()
    change_settings(Path(), seed=1)
    stages("pretrain", "embed")
    assert [old == new for old, new in zip(before, views(), strict=True)] == [False, True]


def test_a_failed_fine_pass_leaves_the_coarse_one_and_is_tried_again(here, monkeypatch, capsys):
    def fail(recording, *_, **__):
        raise VideoError(recording.parts[0], "cannot be read.", passing=True)

    whole, made = features("synthetic04"), contents(workspace.FEATURES)
    [entry] = (each for each in FOUND.read() if each.name == "synthetic04")
    for path in (workspace.CACHE / "videos" / entry.operation.id).glob("*.parquet"):
        path.unlink()
    with monkeypatch.context() as patch:
        patch.setattr(pictures, "sample_in_child", fail)
        stages("embed")
    assert "synthetic04.mp4: cannot be read." in capsys.readouterr().out
    coarse = features("synthetic04")
    assert pictures_in(coarse) < pictures_in(whole) == pictures_in(torch.cat([coarse, whole]))

    shutil.rmtree(workspace.CACHE / "videos" / entry.operation.id)
    stages("embed")
    assert contents(workspace.FEATURES) == made
