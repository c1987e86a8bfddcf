import subprocess
import sys
import time
from pathlib import Path

import pytest
from workspaces import ENVIRONMENT

from surgphase.archive.operations import Entry, Operation
from surgphase.core.timeline import Segment, Timeline
from surgphase.editor.updating import Status, Updater, advanced, compare, why_failed
from surgphase.pipeline.manifests import Labelled

# It goes on until it is let through, and then ends as a stage does on a user's mistake.
PIPELINE = """stages:
  scan:
    cmd: "touch began; until [ -e open ]; do sleep 0.1; done; echo 'error: mend it.'; false"
    outs: [out]
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_an_update_waits_for_another_run_and_shows_in_another_editor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".dvc").mkdir()
    settings = "no_scm = true\nanalytics = false\ncheck_update = false"
    Path(".dvc/config").write_text(f"[core]\n{settings}\nsite_cache_dir = {tmp_path / 'site'}")
    Path("dvc.yaml").write_text(PIPELINE)
    with subprocess.Popen([sys.executable, "-m", "dvc", "repro"], env=ENVIRONMENT):
        try:
            wait_for(Path("began").exists)
            Updater().start()
            wait_for(lambda: Updater().status().state != "running")
            assert Updater().status().state == "waiting"
        finally:
            Path("open").touch()
    wait_for(lambda: not Updater().status().process)
    assert Updater().status() == Status("failed", 0, "scan", "mend it.")
    Updater().forget()
    assert Updater().status() == Status()


def test_progress_never_goes_back():
    lines = ["Running stage 'a':", "[progress 80%] One", "[progress 0%] Two", "Stage 'b' didn't"]
    status, shares = Status(), []
    for count in range(5):
        status = advanced(status, "\n".join(lines[:count]), 2)
        shares.append(status.share)
    assert shares == [0, 0, 0.4, 0.4, 0.5]


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (
            "error: mend these.\n  a.csv: line 2\nERROR: failed to reproduce",
            "mend these.\n  a.csv: line 2",
        ),
        ("error: [Errno 13] Permission denied: 'a'\n", "Permission denied: 'a'"),
        (
            "Traceback (most recent call last):\nKeyError: 3\n",
            "it failed unexpectedly. work/update.log has the details.",
        ),
    ],
)
def test_a_failure_is_told_without_a_programmers_text(log, reason):
    assert why_failed(log) == reason


def test_an_update_counts_only_the_machines_changes():
    def video(name, change, said=None, split="train"):
        segments = Segment(0, change, "A", 1, "teacher"), Segment(change, 100, "B", 1, "teacher")
        return Labelled(
            Entry(name, (), Operation(name, 100, split, said)), Timeline(segments), [], ""
        )

    old = [video("a", 50), video("b", 50), video("c", 50), video("t", 50, split="test")]
    said = Timeline((Segment(40, 60, "A"),))
    new = [video("a", 65, said), video("b", 30), old[2], video("t", 9, split="test"), video("n", 1)]
    outcome = compare(old, new, None, None)
    assert (outcome.new, outcome.compared, outcome.changed) == (1, 280, 25)
    assert outcome.most == [("b", 20), ("a", 5)]
