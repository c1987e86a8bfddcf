import sys
from functools import partial
from pathlib import Path

import pytest

from surgphase.admin import scaffold, synthetic
from surgphase.cli.admin import demo
from surgphase.errors import UserError


@pytest.fixture(autouse=True)
def pipeline(monkeypatch):
    """Tiny videos, and one stage that records which Python ran it."""
    files = {
        "dvc.yaml": "stages:\n  which: {cmd: python stages/which.py}\n",
        "stages/which.py": "import sys\nopen('python.txt', 'w').write(sys.prefix)\n",
    }
    monkeypatch.setattr(scaffold, "_pipeline_files", files.copy)
    monkeypatch.setattr(
        "surgphase.cli.admin.write_archive", partial(synthetic.write_archive, seconds=7, height=48)
    )
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    return files


def test_it_runs_with_this_python_and_can_run_again(tmp_path, pipeline, capsys):
    demo(tmp_path)
    assert Path((tmp_path / "python.txt").read_text()) == Path(sys.prefix)
    printed = capsys.readouterr().out
    assert str(tmp_path / "outputs" / "labels") in printed
    assert printed.split()[-1] == (tmp_path / "outputs/report.html").as_uri()
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("data/*/*")}
    assert len(stamps) == 12 + 6

    pipeline["stages/which.py"] = "raise SystemExit(1)"
    with pytest.raises(UserError, match="`dvc repro` failed"):
        demo(tmp_path)
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps


def test_it_stays_out_of_a_real_workspace(tmp_path):
    scaffold.create_workspace(tmp_path)
    with pytest.raises(UserError, match="holds other files"):
        demo(tmp_path)
    assert not list(tmp_path.glob("data/videos/*"))
