import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from surgphase.admin.synthetic import write_archive
from surgphase.cli.main import app


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text("phases: [Open, Work, Close]\n")
    write_archive(Path(), ["Open"], train=2, test=1, unlabelled=1, seconds=30, height=48)
    for number, rows in enumerate(["0,6,Open\n6,18,Work", "0,12,Open", "0,18,Close"], 1):
        Path(f"data/labels/synthetic0{number}.csv").write_text(f"start,end,phase\n{rows}\n")


def check():
    result = CliRunner().invoke(app, ["check"], catch_exceptions=False)
    return result.exit_code, " ".join(result.stdout.split())


def test_it_counts_videos_and_examples_of_each_phase():
    status, text = check()
    assert status == 0
    assert "Open 2 0.3 0 0.0 Work 1 0.2 0 0.0 Close 0 0.0 1 0.3" in text
    assert "Close has no training example" in text
    assert "all 4 0.03 3" in text
    assert "learn from 2 of the videos, and label 1" in text


def test_it_lists_every_problem_at_once_with_names_as_text():
    Path("data/videos/[bold]a\x1b.mp4").write_text("no video")
    Path("data/labels/synthetic01.csv").write_text("start,end,phase\n0,5,Lunch\n")
    Path("data/videos.csv").write_text("video,split\nsynthetic03,tset\n")
    status, text = check()
    assert status == 1
    for file in ("data/videos/[bold]a\\x1b.mp4", "data/labels/synthetic01.csv", "data/videos.csv"):
        assert f"{file}: " in text


def test_with_no_annotations_it_names_training_videos_to_start_with():
    shutil.rmtree("data/labels")
    status, text = check()
    assert status == 1
    assert "Annotate these first: synthetic01, synthetic02, synthetic04." in text


def test_a_miniset_that_the_data_cannot_fill_is_a_problem():
    Path("params.yaml").write_text("phases: [Open, Work, Close]\nsample: {size: 3}\n")
    status, text = check()
    assert status == 1
    assert "sample.size 3" in text


def test_a_reviewed_video_fills_no_miniset_here_either():
    Path("params.yaml").write_text("phases: [Open, Work, Close]\nsample: {size: 3}\n")
    Path("data/labels/synthetic04.csv").write_text("start,end,phase,source\n0,6,Open,reviewed\n")
    status, text = check()
    assert status == 1
    assert "needs 3 annotated training videos" in text and "there are 2" in text


def test_a_full_disk_is_a_problem(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**8))
    status, text = check()
    assert status == 1
    assert "0.6 GB needed in all, 0.1 GB free" in text


def test_it_loads_no_torch_and_writes_only_its_cache():
    before = set(Path().rglob("*"))
    script = "import sys; sys.modules['torch'] = None; from surgphase.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", script, "check"], check=True)
    written = [path for path in set(Path().rglob("*")) - before if path.is_file()]
    assert {path.parts[:2] for path in written} == {("work", "cache")}
