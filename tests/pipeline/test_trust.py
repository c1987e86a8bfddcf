"""Unfamiliar videos and reviewed labels, through the stages."""

import json
from pathlib import Path

import av
import numpy as np
import pandas as pd
from typer.testing import CliRunner
from workspaces import change_settings, repro, run

from surgphase.cli.main import app
from surgphase.models.familiarity import FROZEN
from surgphase.pipeline.manifests import COMPLETED, LABELLED, MINISET


def write_blank(path, seconds=60):
    frame = av.VideoFrame.from_ndarray(np.full((72, 96, 3), (0, 0, 200), np.uint8), "rgb24")
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", 1, width=96, height=72)
        for time in range(seconds):
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def test_a_finished_run_lists_doubts_and_no_unfamiliar_video(finished, monkeypatch):
    monkeypatch.chdir(finished)
    assert (finished / "outputs/unfamiliar.csv").read_text() == "video,reason\n"
    assert [video.entry.name for video in LABELLED.read() if video.doubts] == ["synthetic04"]


def test_unfamiliar_videos_teach_nothing_and_reviews_judge_nothing(workspace_copy, monkeypatch):
    monkeypatch.chdir(workspace_copy)
    blank = write_blank(workspace_copy / "data/videos/=blank.mp4")
    write_blank(workspace_copy / "data/videos/vouched.mp4", 50)
    for name, times in {"synthetic04": "0,3", "vouched": "1.25,1.75"}.items():
        text = f"start,end,phase,source\n{times},Preparation,reviewed\n"
        (workspace_copy / f"data/labels/{name}.csv").write_text(text)
    change_settings(workspace_copy, sample={"size": 2})
    repro(workspace_copy, "pseudo_label")

    names = {video.entry.operation.id: video.entry.name for video in LABELLED.read()}
    teachers = {"synthetic01", "synthetic02", "synthetic04", "vouched"}
    assert {names[each.id] for each in MINISET.read().train} == teachers
    assert {names[each.id] for each in COMPLETED.read()} == teachers
    estimate = json.loads((workspace_copy / "work/self_train/cross_validation.json").read_text())
    assert estimate["videos"] == 2

    assert pd.read_csv("outputs/unfamiliar.csv").to_numpy().tolist() == [["'=blank", FROZEN]]
    assert not pd.read_csv("outputs/labels/=blank.csv")["confidence"].any()
    assert "1.25,1.75,Preparation,1,reviewed" in Path("outputs/labels/vouched.csv").read_text()
    listed = ["data/videos/=blank.mp4"]
    assert pd.read_csv("outputs/problems.csv")["file"].tolist() == listed
    run(workspace_copy, "python", "stages/scan.py")
    assert pd.read_csv("outputs/problems.csv")["file"].tolist() == listed
    blank.unlink()
    run(workspace_copy, "python", "stages/scan.py")
    assert pd.read_csv("outputs/problems.csv").empty


def test_predict_says_when_a_video_is_unfamiliar(model_folder, operation_video, tmp_path):
    blank = write_blank(tmp_path / "blank.mp4")
    for using in ("teacher", "student"):
        out = tmp_path / using
        options = ["--model", model_folder, "--out", out, "--using", using]
        result = CliRunner().invoke(app, [*map(str, ["predict", blank, operation_video, *options])])
        assert result.exit_code == 0
        assert result.stderr.count("confidence 0") == result.stderr.count(f"{blank}: {FROZEN}") == 1
        assert not pd.read_csv(out / "blank.csv")["confidence"].any()
        assert pd.read_csv(out / "synthetic03.csv")["confidence"].min() > 0
