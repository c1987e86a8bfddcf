"""DVC as its users run it: from outside the environment, and with queued experiments."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from workspaces import run

from surgphase.admin.scaffold import create_workspace, upgrade_workspace

BIN = Path(sys.executable).parent


@pytest.fixture
def bare_path(tmp_path):
    """The system's tools, and a `python` that lacks surgphase."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for tool in ("sh", "dirname", "readlink", "git"):
        (folder / tool).symlink_to(shutil.which(tool))
    for name in ("python", "python3"):
        (folder / name).symlink_to(shutil.which("false"))
    return folder


def test_the_stages_python_is_found_without_its_environment(tmp_path, bare_path):
    root = tmp_path / "a workspace"
    create_workspace(root)

    def prefix():
        command = ["sh", "flows/python.sh", "-c", "import sys; print(sys.prefix)"]
        environment = {"PATH": str(bare_path)}
        done = subprocess.run(command, cwd=root, env=environment, capture_output=True)
        return (done.stdout + done.stderr).decode().strip()

    assert prefix() == sys.prefix
    (root / ".dvc/python").unlink()
    assert "surgphase init . --upgrade" in prefix()
    (bare_path / "surgphase").symlink_to(BIN / "surgphase")  # As pipx exposes it
    assert prefix() == sys.prefix


def test_two_queued_experiments_use_the_workspaces_data_and_cache(workspace_copy, bare_path):
    root = workspace_copy
    upgrade_workspace(root)
    (bare_path / "dvc").symlink_to(BIN / "dvc")  # DVC starts its queue's worker by name.
    environment = os.environ | {"PATH": str(bare_path), "SHELL": str(bare_path / "sh")}

    def dvc(*arguments):
        done = subprocess.run(
            ["dvc", *arguments],
            cwd=root,
            env=environment,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def stamps(pattern):
        return {path: path.stat().st_mtime_ns for path in root.glob(pattern) if path.is_file()}

    run(root, "git", "config", "user.name", "Test")
    run(root, "git", "config", "user.email", "test@localhost")
    run(root, "git", "add", "--all")
    run(root, "git", "commit", "-m", "Baseline")
    before = stamps("work/cache/videos/*/*"), stamps("outputs/**/*")
    for size in (
        1,
        2,
    ):  # Only as far as the pictures, since each later stage takes seconds to start.
        dvc("exp", "run", "frames", "--queue", "-n", f"size-{size}", "-S", f"sample.size={size}")
    dvc("exp", "run", "--run-all")

    _, baseline = json.loads(dvc("exp", "show", "--json"))
    shown = {each["name"]: each["revs"][0]["data"] for each in baseline["experiments"]}
    assert shown.keys() == {"size-1", "size-2"}
    for name, data in shown.items():
        assert f"size-{data['params']['params.yaml']['data']['sample']['size']}" == name
    assert len({data["outs"]["work/frames"]["hash"] for data in shown.values()}) == 2
    assert (stamps("work/cache/videos/*/*"), stamps("outputs/**/*")) == before
    assert "synthetic0" not in run(root, "git", "log", "--all", "--patch", "--text").stdout
