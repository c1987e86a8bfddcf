"""`dvc repro` on a tiny workspace, as a user runs it."""

import json
import runpy
import shutil

import pandas as pd
import pytest
from safetensors.torch import load_file, save_file
from workspaces import ENVIRONMENT, change_settings, repro, run

from surgphase.admin.scaffold import preset_settings
from surgphase.core import workspace
from surgphase.evaluation.metrics import AGREEMENT
from surgphase.inference.bundle import Bundle
from surgphase.report.findings import read_curves


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def run_here(*stages):
    for name in stages:
        runpy.run_path(f"stages/{name}.py", run_name="__main__")


def test_every_video_gets_labels_and_annotations_win(finished):
    for name, source in [("synthetic01", "manual"), ("synthetic04", "teacher")]:
        labels = pd.read_csv(finished / f"outputs/labels/{name}.csv")
        assert list(labels) == ["start", "end", "phase", "confidence", "source"]
        assert set(labels["source"]) == {source}
        assert labels["start"].tolist() == [0, *labels["end"][:-1]]
    [annotation] = (finished / "data/labels").glob("synthetic01.*")
    written = pd.read_csv(finished / "outputs/labels/synthetic01.csv")
    pd.testing.assert_frame_equal(written.iloc[:, :3], pd.read_csv(annotation), check_dtype=False)


def test_features_open_in_pandas(finished):
    features = pd.read_parquet(finished / "work/features/videos/synthetic04.parquet")
    assert list(features)[:3] == ["time", "f0", "f1"]
    assert features["time"].tolist() == list(range(len(features)))


def test_metrics_are_what_score_gives_for_the_test_video(finished, tmp_path):
    shutil.copy(next((finished / "data/labels").glob("synthetic03.*")), tmp_path)
    metrics = json.loads(run(finished, "dvc", "metrics", "show", "--json").stdout)
    metrics = metrics[""]["data"]["outputs/metrics.json"]["data"]
    command = ["surgphase", "score", tmp_path, "outputs/predictions/student", "--json"]
    scores = json.loads(run(finished, *command).stdout)
    for key in scores.keys() - {*AGREEMENT, "by_video"}:
        assert metrics["student"][key] == pytest.approx(scores[key], abs=0.011)
    assert (metrics["teacher"]["videos"], metrics["cross_validation"]["videos"]) == (1, 2)


def test_git_sees_no_videos_name(workspace_copy):
    run(workspace_copy, "git", "add", "--all")
    assert "dvc.lock" in run(workspace_copy, "git", "ls-files").stdout
    assert "synthetic0" not in run(workspace_copy, "git", "diff", "--cached").stdout


def test_only_what_changed_runs_again(workspace_copy):
    assert repro(workspace_copy) == []
    change_settings(workspace_copy, student={"retrain_cnn": True, "model": "cnn-bilstm-crf"})
    assert repro(workspace_copy)[0] == "student"
    assert len(list((workspace_copy / "outputs/model").glob("cnn-*"))) == 2


def test_a_change_of_installed_code_reruns_the_stages_that_use_it(
    workspace_copy, tmp_path, monkeypatch
):
    library = shutil.copytree(workspace.TEMPLATE / "src", tmp_path / "src")
    shutil.copy(workspace.TEMPLATE / "params.yaml", tmp_path)
    module = library / "surgphase/evaluation/plots.py"
    module.write_text(module.read_text().replace("Blues", "Greens"))
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", str(library))
    assert repro(workspace_copy) == ["evaluate"]


def weights(root):
    return sorted(path.name for path in root.glob("outputs/model/*.safetensors"))


def test_test_labels_reach_no_model_and_a_run_repeats_exactly(finished, workspace_copy):
    next((workspace_copy / "data/labels").glob("synthetic03.*")).unlink()
    (workspace_copy / "data/videos/broken.mp4").write_text("not a video")
    shutil.rmtree(workspace_copy / "work/cache")
    repro(workspace_copy, "--force")
    predictions = (contents(root / "outputs/predictions") for root in (workspace_copy, finished))
    assert next(predictions) == next(predictions)
    # A weight file is named after its hash. The model's card may quote the test videos.
    assert weights(workspace_copy) == weights(finished)
    metrics = json.loads((workspace_copy / "outputs/metrics.json").read_text())
    assert sorted(metrics) == ["cross_validation", "estimate", "note"]
    problems = pd.read_csv(workspace_copy / "outputs/problems.csv")
    assert problems["file"].tolist() == ["data/videos/broken.mp4"]


def test_the_student_sees_the_teachers_labels_outside_the_mini_set(workspace_copy):
    change_settings(workspace_copy, sample={"size": 1})
    edited = workspace_copy / "outputs/labels/synthetic04.csv"
    edited.write_text("my corrections")
    repro(workspace_copy, "pseudo_label")
    completed = json.loads((workspace_copy / "work/pseudo_label/videos.json").read_text())
    sources = [{s["source"] for s in video["timeline"]["segments"]} for video in completed]
    assert sorted(map(list, sources)) == [["manual"], ["teacher"], ["teacher"]]
    for name in ("synthetic01", "synthetic02"):
        assert "teacher" not in (workspace_copy / f"outputs/labels/{name}.csv").read_text()
    assert (
        workspace_copy / "outputs/edited/labels/synthetic04.csv"
    ).read_text() == "my corrections"
    assert "outputs/edited" in (workspace_copy / "outputs/problems.csv").read_text()


def test_an_unreadable_annotation_stops_training_and_keeps_the_results(finished, workspace_copy):
    [annotation] = (workspace_copy / "data/labels").glob("synthetic01.*")
    annotation.write_text("start,end,phase\n0,soon,Preparation\n")
    result = run(workspace_copy, "dvc", "repro", check=False)
    assert result.returncode
    assert annotation.name in result.stderr
    assert "Traceback" not in result.stderr
    assert annotation.name in (workspace_copy / "outputs/problems.csv").read_text()
    for folder in ("outputs/model", "outputs/labels"):
        assert contents(workspace_copy / folder) == contents(finished / folder)


@pytest.mark.parametrize(
    ("settings", "learnt_from"),
    [
        ({}, 3),
        ({"self_train": {"rounds": 0}}, 2),
        ({"teacher": preset_settings("paper")["teacher"] | {"epochs": 5}}, 0),
    ],
    ids=["default", "no pool", "paper"],
)
def test_the_teachers_network_is_trained_and_charted(
    workspace_copy, monkeypatch, settings, learnt_from
):
    monkeypatch.chdir(workspace_copy)
    if settings:
        change_settings(workspace_copy, **settings)
        run_here("teacher", "self_train", "pseudo_label", "export")
    loss = read_curves()["teacher"].loss
    assert loss[-1][1] < loss[0][1]
    assert Bundle(workspace.MODEL).temporal("teacher").network_weight > 0
    assert len(load_file(workspace.CONTRIBUTIONS)) == learnt_from


@pytest.mark.parametrize(("value", "message"), [(3e38, "not finite"), (0, "the same features")])
def test_degenerate_features_get_a_message(workspace_copy, monkeypatch, value, message):
    monkeypatch.chdir(workspace_copy)
    weights = load_file("backbone.safetensors")
    save_file(
        {k: v.fill_(value) if v.dim() > 1 else v for k, v in weights.items()}, "odd.safetensors"
    )
    change_settings(workspace_copy, pretrain={"weights": "odd.safetensors"})
    with pytest.raises(SystemExit) as stop:
        run_here("pretrain", "embed", "teacher")
    assert message in stop.value.code


def test_without_annotations_it_says_which_videos_to_annotate(workspace_copy):
    for annotation in (workspace_copy / "data/labels").iterdir():
        annotation.unlink()
    result = run(workspace_copy, "dvc", "repro", check=False)
    assert result.returncode
    assert "these first: synthetic01, synthetic02, synthetic04." in result.stderr
