"""Kills and a full disk, through `dvc repro` itself."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from sabotage import add_video, contents, killed_repro, versions
from workspaces import change_settings, repro, run

from surgphase.admin.recovery import recover
from surgphase.admin.scaffold import create_workspace
from surgphase.core.files import atomic, remove_abandoned
from surgphase.errors import UserError

# The file whose writing is cut off, which of its kind, and what the run must say before that.
KILLS = [
    (r"frames\.arrow", 3, "Running stage 'frames'"),
    (r"features\.parquet", 3, "Running stage 'frames'"),
    (r"checkpoints/self_train/.*/fold1\.", 6, "Running stage 'embed'"),
    (r"outputs/labels", 2, "Resuming after step 5 of"),
    (r"checkpoints/student", 12, "Running stage 'pseudo_label'"),
    (r"bundle\.json", 1, "Resuming after step 11 of"),
]


def test_a_run_killed_in_every_stage_redoes_nothing_and_ends_the_same(finished, workspace_copy):
    root, expected = workspace_copy, contents(finished / "outputs")
    for made in ("work/cache", "work/features", ".dvc/cache"):
        shutil.rmtree(root / made)
    (root / "dvc.lock").unlink()
    change_settings(root, checkpoint_seconds=0)
    cached = {}
    for kill_at, count, said in KILLS:
        if kill_at == "outputs/labels":  # Otherwise there would be none to write.
            for name in ("synthetic03", "synthetic04"):
                (root / f"outputs/labels/{name}.csv").unlink()
                (root / f"work/results/labels/{name}.csv").unlink()
        assert said in killed_repro(root, kill_at, count)
        assert list(root.rglob(".*.partial"))
        assert cached.items() <= (cached := versions(root / "work/cache/videos")).items()
        present = contents(root / "outputs")
        assert present.pop("report.html")  # `cases` writes it too, without the student's part.
        assert present.items() <= expected.items()
        assert contents(root / "outputs/model") == contents(finished / "outputs/model")
        assert (root / "outputs/labels/synthetic01.csv").exists()
    repro(root)
    assert contents(root / "outputs") == expected
    assert contents(root / "work/features") == contents(finished / "work/features")
    assert not list(root.rglob(".*.partial"))
    assert not list(root.glob("work/checkpoints/*"))


def test_fine_tuning_resumes(workspace_copy):
    change_settings(workspace_copy, checkpoint_seconds=0, pretrain={"fine_tune": True})
    killed_repro(workspace_copy, "checkpoints/pretrain", 4)
    assert "Resuming after step 3 of 7" in run(workspace_copy, "dvc", "repro", "pretrain").stderr


# The pictures' folder is a small disk, and a share is mounted inside data/videos.
ON_A_SMALL_DISK = """
set -e
mv work/cache/videos cached; mkdir work/cache/videos data/videos/share
mount -t tmpfs -o size=8m tmpfs work/cache/videos; cp -a cached/. work/cache/videos
mount --bind elsewhere data/videos/share; mount -o remount,ro,bind data/videos/share
cat /dev/zero > work/cache/videos/.filling || true
if dvc repro pseudo_label 2> full.log; then exit 1; fi
cp -r outputs meanwhile; find work -name '*.partial' > partial.log
rm work/cache/videos/.filling
dvc repro pseudo_label
cp -a work/cache/videos/. cached
"""


def test_a_full_disk_and_a_share_that_is_not_mounted_lose_nothing(finished, workspace_copy):
    root, private = workspace_copy, ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or run(root, *private, "true", check=False).returncode:
        pytest.skip("this system gives a test no mounts of its own")
    (root / "elsewhere").mkdir()
    add_video(root, "new", 1).rename(root / "elsewhere/new.mp4")
    run(root, *private, "sh", "-c", ON_A_SMALL_DISK)

    log = (root / "full.log").read_text()
    assert "no room to write work/cache/videos" in log and "Traceback" not in log
    assert contents(root / "meanwhile") == contents(finished / "outputs")
    assert (root / "partial.log").read_text() == ""
    labels = contents(root / "outputs/labels")
    assert labels.keys() - contents(finished / "outputs/labels").keys() == {"share/new.csv"}

    for command in (["dvc", "repro"], ["surgphase", "purge"]):
        result = run(root, *command, check=False)
        assert result.returncode and "data/videos/share was a mounted share" in result.stderr
    assert contents(root / "outputs/labels") == labels


def test_only_files_that_nobody_is_writing_are_swept(tmp_path):
    dies = "import os, sys, pathlib, surgphase.core.files as f\n"
    dies += "with f.atomic(pathlib.Path('a/b')) as path: path.touch(); os._exit(0)"
    dead = subprocess.Popen([sys.executable, "-c", dies], cwd=tmp_path)
    os.waitid(os.P_PID, dead.pid, os.WEXITED | os.WNOWAIT)  # It stays a zombie.
    assert list(tmp_path.rglob("*.partial"))
    foreign, old = tmp_path / ".host-1-a.partial", tmp_path / ".host-1-b.partial"
    foreign.touch()
    old.touch()
    os.utime(old, (0, time.time() - 2 * 86400))
    with atomic(tmp_path / "whole") as partial:
        partial.touch()
        remove_abandoned(tmp_path)
        assert set(tmp_path.rglob("*.partial")) == {partial, foreign}
    dead.wait()


def claim(root, pid, age):
    path = root / ".dvc/tmp/rwlock"
    path.write_text(json.dumps({"write": {str(root / "work"): {"pid": pid, "cmd": "dvc repro"}}}))
    os.utime(path, (0, time.time() - age))


@pytest.fixture
def bystander():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process.pid
        process.kill()


def test_recover_leaves_a_live_run_alone_and_mends_what_stops_dvc(
    workspace_copy, bystander, monkeypatch
):
    root = workspace_copy
    monkeypatch.chdir(root)
    claim(root, bystander, age=0)
    with pytest.raises(UserError, match="DVC is running"):
        recover()

    # After a restart, another process has the dead run's number.
    claim(root, bystander, age=3600)
    assert "is busy" in run(root, "dvc", "repro", "sample", check=False).stderr
    assert recover() is None
    assert not (root / ".dvc/tmp/rwlock").exists()

    (root / ".dvc/tmp/rwlock").write_text("")
    lock = (root / "dvc.lock").read_text()
    (root / "dvc.lock").write_text(lock[: lock.rindex("cmd:") + 2])
    assert "dvc.lock.broken" in run(root, "surgphase", "recover").stdout
    assert repro(root, "pretrain") == ["sample", "frames"]


def test_recover_on_a_full_disk_says_so(tmp_path):
    create_workspace(tmp_path)
    result = run(tmp_path, "sh", "-c", "ulimit -f 0; surgphase recover", check=False)
    assert result.returncode == 1
    assert "disk is full" in result.stderr and "Traceback" not in result.stderr
