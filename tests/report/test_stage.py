"""The `report` stage, and what the stages before it keep for it."""

import contextlib
import json
import runpy
import shutil
import sys
from dataclasses import replace

import pandas as pd
import pytest
from reporting import HOSTILE, labelled, timeline
from workspaces import change_settings, repro, run

from surgphase.core import workspace
from surgphase.core.tables import read_rows
from surgphase.core.timeline import Timeline
from surgphase.pipeline.manifests import COMPLETED, HELD_OUT, MINISET
from surgphase.report.findings import read_curves
from surgphase.report.tables import write_segments


def stage(root, name):
    """In this process, which has imported torch already."""
    with contextlib.chdir(root):
        runpy.run_path(f"stages/{name}.py", run_name="__main__")


def test_the_table_holds_every_videos_labels(finished):
    table = pd.read_parquet(finished / "outputs/segments.parquet")
    pd.testing.assert_frame_equal(table, pd.read_csv(finished / "outputs/segments.csv"))
    files = sorted(finished.glob("outputs/labels/*.csv"))
    labels = pd.concat([pd.read_csv(p).assign(video=p.stem) for p in files], ignore_index=True)
    pd.testing.assert_frame_equal(table[labels.columns], labels, check_dtype=False)
    assert table["duration"].tolist() == pytest.approx((labels["end"] - labels["start"]).tolist())
    assert set(table.query("split == 'test'")["video"]) == {"synthetic03"}


def test_names_are_exact_in_parquet_and_no_formula_in_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = sorted([*HOSTILE, "007"])
    write_segments([labelled(n, timeline((5, "-Cut")), unfamiliar=n.strip("07")) for n in names])
    table = pd.read_parquet("outputs/segments.parquet")
    assert table["video"].tolist() == names
    assert table["unfamiliar"].tolist() == [name != "007" for name in names]
    cells = pd.read_csv(workspace.SEGMENTS, dtype=str).to_numpy().ravel()
    assert not any(cell.startswith(("=", "-")) for cell in cells)
    assert [row.cells[0] for row in read_rows(workspace.SEGMENTS)[1:]] == names


def test_it_follows_problems_studies_and_edits(workspace_copy):
    root, outputs = workspace_copy, workspace_copy / "outputs"
    (root / "data/videos/broken.mp4").write_text("not a video")
    assert repro(root) == ["cases", "report"]
    assert "data/videos/broken.mp4" in (outputs / "report.html").read_text()

    (outputs / "study").mkdir()
    (outputs / "study/runs.csv").write_text(
        "table,row,score,size,repeat,value,model\ntable5,Title,accuracy,1,0,50,student\n"
    )
    assert repro(root) == ["report"]
    assert 'id="study"' in (outputs / "report.html").read_text()

    table = (outputs / "segments.csv").read_text()
    (outputs / "segments.csv").write_text("my notes")
    imports = run(root, sys.executable, "-X", "importtime", "stages/cases.py").stderr
    modules = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "jinja2" in modules and "torch" not in modules
    assert (outputs / "segments.csv").read_text() == table
    assert (outputs / "edited/segments.csv").read_text() == "my notes"
    assert "outputs/edited/segments.csv" in (outputs / "report.html").read_text()


def test_no_label_of_the_teachers_reaches_the_student_alone(finished, workspace_copy, monkeypatch):
    monkeypatch.chdir(workspace_copy)
    change_settings(workspace_copy, student={"retrain_cnn": True})

    def mislabelled(operation):
        segments = (
            replace(each, phase="ClippingCutting") if each.source == "teacher" else each
            for each in operation.timeline.segments
        )
        return replace(operation, timeline=Timeline(tuple(segments)))

    COMPLETED.write([mislabelled(each) for each in COMPLETED.read()])
    before = json.loads(workspace.METRICS.read_text())
    for name in ("student", "export", "evaluate"):
        stage(workspace_copy, name)
    after = json.loads(workspace.METRICS.read_text())
    assert after["student_alone"] == before["student_alone"]
    assert after["student"] != before["student"]
    assert list(read_curves()) == ["teacher", "student_cnn", "student", "student_alone"]


def test_with_nothing_from_the_teacher_the_student_is_the_student_alone(
    workspace_copy, monkeypatch
):
    monkeypatch.chdir(workspace_copy)
    alone = json.loads(workspace.METRICS.read_text())["student_alone"]
    COMPLETED.write(MINISET.read().train)
    shutil.rmtree("work/student")
    for name in ("student", "export", "evaluate", "report"):
        stage(workspace_copy, name)
    metrics = json.loads(workspace.METRICS.read_text())
    assert metrics["student"] == pytest.approx(alone, abs=0.01)
    assert "student_alone" not in metrics
    assert "Nothing to add" in workspace.REPORT.read_text()


def test_without_held_out_videos_no_output_is_empty_for_dvc_to_warn_of(workspace_copy, monkeypatch):
    monkeypatch.chdir(workspace_copy)
    HELD_OUT.write([])
    shutil.rmtree(workspace.PLOTS)
    for name in ("evaluate", "report"):
        stage(workspace_copy, name)
    for folder in (workspace.PREDICTIONS, workspace.SCORES, workspace.PLOTS):
        assert [path.stem for path in folder.iterdir()] == ["none"]
    assert "Teacher, cross-validated" in workspace.REPORT.read_text()
