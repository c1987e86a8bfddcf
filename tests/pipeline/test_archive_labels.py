"""Untrimmed recordings and a growing archive, from the files to the outputs. In-process."""

import json
import runpy
from pathlib import Path

import pandas as pd
import pytest
from sabotage import add_video, contents
from typer.testing import CliRunner
from workspaces import change_settings, make_workspace

from surgphase.cli.main import app
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.pipeline.datasets import student_examples

TO_LABELS = ["scan", "sample", "frames", "embed", "teacher", "self_train", "pseudo_label", "cases"]


def stages(*names):
    for name in names:
        runpy.run_path(f"stages/{name}.py", run_name="__main__")


def labels(name):
    return pd.read_csv(workspace.LABELS / f"{name}.csv")


def test_gaps_figures_and_changes_reach_the_outputs(tmp_path, monkeypatch, capsys):
    """synthetic03 has a lead-in, 04 a withdrawal, and 05 starts late."""
    archive = {"test": 0, "unlabelled": 3, "seconds": 150, "height": 48, "untrimmed": True}
    truth = make_workspace(tmp_path, **archive)
    quick = {"student": {"steps": 1}, "teacher": {"steps": 1}}
    change_settings(tmp_path, **quick, labels={"ignore": ["break"]})
    monkeypatch.chdir(tmp_path)
    review = "start,end,phase,source,overrules\n70,90,no operation,reviewed,no\n"
    (workspace.ANNOTATIONS / "synthetic04.review.csv").write_text(review)
    annotation = workspace.ANNOTATIONS / "synthetic01.csv"
    annotation.write_text(annotation.read_text().replace("Preparation", "break"))
    stages(*TO_LABELS[:3], "pretrain", *TO_LABELS[3:], "student", "export", "evaluate")

    padded, (lead_in, lead_out) = labels("synthetic03"), truth["synthetic03"].idle
    edges = padded.start.min(), padded.end.max()
    assert edges == pytest.approx((lead_in.end, lead_out.start), abs=4)
    outside = pd.read_csv(workspace.OUTSIDE).query("video == 'synthetic03'")
    assert (outside.end - outside.start).sum() == pytest.approx(
        lead_in.end + lead_out.end - lead_out.start, rel=0.2
    )
    assert labels("synthetic04").query("start < 90 and end > 70").empty
    idle = len(read_params().phases)
    marked = [each for each in student_examples(read_params())[0] if (each.labels == idle).any()]
    assert labels("synthetic01").start.min() == (ignored := truth["synthetic01"].segments[0].end)
    found = {each.manual: int((each.labels == idle).sum()) for each in marked}
    assert found == {False: 20, True: ignored}

    cases = pd.read_csv("outputs/cases.csv")
    assert set(cases.video) == set(truth)
    for name, rows in cases.groupby("video"):
        seconds = labels(name).eval("seconds = end - start").groupby("phase").seconds.sum()
        assert rows[seconds.index].sum().to_dict() == pytest.approx(seconds.to_dict())
    estimate = json.loads(workspace.METRICS.read_text())["estimate"]
    assert {*cases.video[cases.source == "teacher"]} == {f"synthetic0{n}" for n in (3, 4, 5)}
    assert estimate["low"] < estimate["accuracy"] < estimate["high"]
    assert estimate["basis"] == "cross_validation"

    video = workspace.VIDEOS / "synthetic03.mp4"
    live = CliRunner().invoke(app, ["live", str(video), "--model", str(workspace.MODEL)])
    phases = [json.loads(line)["phase"] for line in live.stdout.splitlines()]
    assert set(phases[5 : int(lead_in.end)]) == {None} and phases[len(phases) // 2]

    change_settings(Path(), self_train={"hold": True})
    before, pool = contents(workspace.LABELS), contents(workspace.POOL_FEATURES)
    add_video(Path(), "new", 1, seconds=150)
    capsys.readouterr()
    stages(*TO_LABELS[:4], "pseudo_label")
    assert contents(workspace.POOL_FEATURES) == pool  # So DVC has no training to run again.
    assert contents(workspace.LABELS).items() > before.items()
    assert "changed" not in capsys.readouterr().out

    change_settings(Path(), self_train={"hold": False})
    stages("embed", "self_train", "pseudo_label")
    assert contents(workspace.POOL_FEATURES).keys() > pool.keys()
    assert "Earlier machine labels changed in" in capsys.readouterr().out
