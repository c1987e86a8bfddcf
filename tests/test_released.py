"""What each release made is made again with that release's code, upgraded and opened."""

import io
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
import torch
from sabotage import contents
from typer.testing import CliRunner
from workspaces import ENVIRONMENT, repro

import surgphase
from surgphase.cache.features import read_features
from surgphase.cli.main import app
from surgphase.core.workspace import TEMPLATE
from surgphase.inference.bundle import Bundle
from surgphase.models.backbone.cnn import Embedder
from surgphase.video.playback import Playback


def made_by(commit, script, home):
    archive = subprocess.check_output(["git", "archive", commit], cwd=TEMPLATE)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(home / "code", filter="data")
    for path in home.glob("code/src/surgphase/video/**/*.py"):  # Their PyAV had this argument.
        path.write_text(path.read_text().replace('metadata_errors="replace",', ""))
    script = shutil.copy(Path(__file__).parent / "support" / script, home / "code/tests")
    (home / "workspace").mkdir()
    variables = ENVIRONMENT | {"PYTHONPATH": f"{home}/code/src:{home}/code/tests/support"}
    subprocess.run([sys.executable, script], cwd=home / "workspace", env=variables, check=True)
    return home


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return made_by("f680ae2", "released.py", tmp_path_factory.mktemp("0.1.0"))


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    return made_by("f3d4aae", "released_0_2.py", tmp_path_factory.mktemp("0.2.0")) / "workspace"


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def rows(path):
    table = pd.read_csv(path)
    return list(table[["start", "end", "phase", "source"]].itertuples(index=False, name=None))


def seconds_reviewed(rows):
    return sum(end - start for start, end, _, source in rows if source == "reviewed")


@pytest.mark.parametrize("using", ["teacher", "student", "arst"])
def test_a_bundle_predicts_what_it_did(released, using):
    root = released / "workspace"
    model = surgphase.load(root / "outputs/model")
    now = model.predict(root / "data/videos/synthetic03.mp4", using).segments
    then = pd.read_csv(root / f"outputs/predictions/{using}/synthetic03.csv")
    assert [each.phase for each in now] == then["phase"].tolist()
    for column in ("start", "end", "confidence"):
        values = [getattr(each, column) for each in now]
        assert values == pytest.approx(then[column].tolist(), abs=0.01)


def test_a_workspace_upgrades_in_the_middle_of_a_review(released, tmp_path):
    root = shutil.copytree(released / "workspace", tmp_path / "workspace", symlinks=True)
    review, data = root / "data/labels/synthetic04.review.csv", contents(root / "data")
    (root / "outputs/labels/synthetic02.csv").write_text("my notes")
    with chdir(root):
        assert "had been edited" not in command("init", "--upgrade", ".")
        assert "No problems" in command("check")
        assert "synthetic04" in command("review", "next")
        assert contents(root / "data").items() >= data.items()
        command("review", "import", released / "pending.json")
        command("review", "import")
    # What the old import would have stored. The new one also keeps the far side of a boundary.
    assert set(rows(review)) >= set(rows(released / "pending.csv"))
    assert set(rows(released / "pending.csv")) > set(rows(released / "imported.csv"))

    assert {"teacher", "refine", "report"} <= set(repro(root))
    labels = rows(root / "outputs/labels/synthetic04.csv")
    assert set(rows(released / "imported.csv")) <= set(labels)
    assert seconds_reviewed(labels) == seconds_reviewed(rows(review))
    for name in ("synthetic01.csv", "synthetic03.csv"):
        path = Path("outputs/labels", name)
        assert rows(root / path) == rows(released / "workspace" / path)
    assert contents(root / "outputs/edited") == {"labels/synthetic02.csv": b"my notes"}
    assert surgphase.load(root / "outputs/model").models == ["teacher", "student", "arst"]
    assert len(pd.read_csv(root / "outputs/problems.csv")) == 1


def test_a_tuned_cnn_of_format_2_keeps_its_features_and_its_outside_views(second, tmp_path):
    then = read_features(second / "work/features/videos/synthetic03.parquet")
    assert 0 < (~then.any(1)).sum() < len(then) / 2

    root = tmp_path / "adopted"
    command("init", root, "--from", second / "outputs/model")
    shutil.copytree(second / "data/videos", root / "data/videos", dirs_exist_ok=True)
    repro(root, "export")
    for each in (second, root):
        bundle = Bundle(each / "outputs/model")
        samples = Playback(each / "data/videos/synthetic03.mp4", bundle.video).samples()
        assert torch.equal(Embedder(bundle.cnn("student"))(s.jpeg for s in samples), then)
    outside = pd.read_csv(root / "outputs/outside.csv").query("video == 'synthetic03'")
    found = {t for _, start, end in outside.to_numpy() for t in range(int(start), int(end))}
    assert found >= set((~then.any(1)).nonzero()[:, 0].tolist())


def test_a_workspace_of_the_second_release_upgrades(second, tmp_path):
    root = shutil.copytree(second, tmp_path / "workspace", symlinks=True)
    with chdir(root):
        said = command("init", "--upgrade", ".")
        assert "embed is no longer a setting" in said and "had been edited" not in said
        assert "No problems" in command("check")
    assert {"pretrain", "embed", "report"} <= set(repro(root))
    assert repro(root) == []
    assert Bundle(root / "outputs/model").video.fps == 2
