from contextlib import chdir
from pathlib import Path

import pytest
from dvc.repo import Repo
from sabotage import contents
from workspaces import run

from surgphase.pipeline import publishing
from surgphase.pipeline.publishing import publish, publish_file, restore_results, withdraw

OUTPUTS = Path("outputs")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(publishing, "report_problems", list)


def test_edited_and_added_files_are_set_aside_and_deleted_ones_come_back():
    publish(OUTPUTS / "plots", {"a.png": b"1", "b.png": b"2", "c/d.png": b"3", "old.png": b"4"})
    publish_file(OUTPUTS / "unfamiliar.csv", "5")
    for name in ("plots/a.png", "plots/mine.png", "unfamiliar.csv", "plots/.~lock.a.png#"):
        (OUTPUTS / name).write_text("first")
    (OUTPUTS / "plots/c/d.png").unlink()
    restore_results()
    (OUTPUTS / "plots/a.png").write_text("second")
    publish(OUTPUTS / "plots", {"a.png": b"6", "b.png": b"7", "c/d.png": b"3"})
    assert contents(OUTPUTS) == {
        **{"plots/a.png": b"6", "plots/b.png": b"7", "plots/c/d.png": b"3", "unfamiliar.csv": b"5"},
        **{f"edited/{n}": b"first" for n in ("plots/a.png", "plots/mine.png", "unfamiliar.csv")},
        "edited/plots/a (2).png": b"second",
    }
    assert (OUTPUTS / "plots/.~lock.a.png#").exists()


def test_what_is_withdrawn_stays_away_unless_it_was_edited():
    publish(OUTPUTS / "labels", dict.fromkeys("abc", "1"))
    publish_file(OUTPUTS / "segments.csv", "2")
    (OUTPUTS / "labels/b").write_text("mine")
    withdraw(OUTPUTS / "labels", "ab")
    withdraw(OUTPUTS / "segments.csv")
    restore_results()
    assert contents(OUTPUTS) == {"labels/c": b"1", "edited/labels/b": b"mine"}


def test_an_experiment_loses_no_edit_and_a_checkout_brings_back_one_whole_run(workspace_copy):
    root, outputs = workspace_copy, workspace_copy / "outputs"
    run(root, "git", "config", "user.name", "Test")
    run(root, "git", "config", "user.email", "test@example.org")
    run(root, "git", "add", "--all")
    run(root, "git", "commit", "-m", "The first run")
    first = contents(outputs)
    mine = dict.fromkeys(["labels/synthetic01.csv", "labels/added.csv", "segments.csv"], b"mine")
    for name, text in mine.items():
        (outputs / name).write_bytes(text)
    (root / "data/videos/synthetic04.mp4").rename(root / "data/videos/renamed.mp4")

    run(root, "dvc", "exp", "run")
    second = contents(outputs)
    assert contents(outputs / "edited") == mine
    assert second["labels/synthetic01.csv"] == first["labels/synthetic01.csv"]
    assert "labels/renamed.csv" in second
    assert all(b"renamed" in second[name] for name in ("segments.csv", "report.html"))
    with chdir(root), Repo() as repo:
        assert list(repo.status()) == ["scan"]

    run(root, "git", "checkout", "--force", "HEAD")
    run(root, "dvc", "checkout")
    kept = {name: text for name, text in second.items() if name.startswith(("edited/", "problems"))}
    assert contents(outputs) == first | kept
