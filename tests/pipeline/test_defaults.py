"""`dvc repro` with no setting changed. The first run on a machine downloads the backbone."""

import contextlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from workspaces import repro, run

from surgphase.admin.scaffold import create_from_bundle, create_workspace
from surgphase.admin.synthetic import write_archive
from surgphase.config.params import make_params, read_params
from surgphase.editor.catalogue import Catalogue
from surgphase.inference.bundle import Bundle


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """synthetic01 and 02 train, 03 tests, and 04 is unlabelled."""
    root = tmp_path_factory.mktemp("defaults")
    create_workspace(root)
    sizes = {"train": 2, "test": 1, "unlabelled": 1, "seconds": 60, "height": 72}
    truth = write_archive(root, make_params().phases, **sizes)
    repro(root)
    return root, truth


def accuracy(path, truth):
    """In percent, ten times a second."""
    times, rows = np.arange(0.05, truth.segments[-1].end, 0.1), pd.read_csv(path)
    said = np.full(len(times), "", object)
    for start, end, phase in rows[["start", "end", "phase"]].to_numpy():
        said[(start <= times) & (times < end)] = phase
    right = [said[(s.start <= times) & (times < s.end)] == s.phase for s in truth.segments]
    return 100 * np.concatenate(right).mean()


def test_the_labels_are_right_and_the_scores_say_how_right(archive):
    """A linear classifier of single pictures gets about 45%, and the commonest phase under 30%."""
    root, truth = archive
    assert accuracy(root / "outputs/labels/synthetic04.csv", truth["synthetic04"]) > 60
    metrics = json.loads((root / "outputs/metrics.json").read_text())
    for model, least in [("teacher", 60), ("student", 45)]:
        path = root / f"outputs/predictions/{model}/synthetic03.csv"
        assert accuracy(path, truth["synthetic03"]) == pytest.approx(
            metrics[model]["accuracy"], 0.01
        )
        assert metrics[model]["accuracy"] > least


def test_predict_gives_the_labels_that_were_scored(archive, tmp_path):
    root, _ = archive
    video, model = root / "data/videos/synthetic03.mp4", root / "outputs/model"
    run(tmp_path, "surgphase", "predict", video, "--model", model, "--out", ".")
    scored = root / "outputs/predictions/teacher/synthetic03.csv"
    assert (tmp_path / "synthetic03.csv").read_text() == scored.read_text()


def test_the_chosen_rate_reaches_the_editor_a_colleague_and_a_clone(archive, tmp_path):
    root = shutil.copytree(archive[0], tmp_path / "ours", symlinks=True)
    with contextlib.chdir(root):
        snapshot = Catalogue().snapshot()
    assert (snapshot.params.video.fps, snapshot.no_guesses) == (2, "")

    create_from_bundle(tmp_path / "theirs", Bundle(root / "outputs/model"))
    adopted = read_params(tmp_path / "theirs/params.yaml")
    assert adopted.auto_fps and adopted.video.fps == 2

    shutil.rmtree(root / "work")
    run(root, "dvc", "checkout", "work/rate.json")
    assert read_params(root / "params.yaml").video.fps == 2
