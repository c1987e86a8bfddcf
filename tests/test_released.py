"""What version 0.1.0 made is made again with that version's code, upgraded and opened."""

import io
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
from sabotage import contents
from typer.testing import CliRunner
from workspaces import ENVIRONMENT, repro

import surgphase
from surgphase.cli.main import app
from surgphase.core.workspace import TEMPLATE

RELEASE = "f680ae2"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    home = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=TEMPLATE)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(home / "code", filter="data")
    script = shutil.copy(Path(__file__).parent / "support/released.py", home / "code/tests")
    (home / "workspace").mkdir()
    variables = ENVIRONMENT | {"PYTHONPATH": str(home / "code/src")}
    subprocess.run([sys.executable, script], cwd=home / "workspace", env=variables, check=True)
    return home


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
