"""Faults for tests to cause, and what a workspace must show afterwards."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
from workspaces import ENVIRONMENT

from surgphase.admin.synthetic import draw_timeline, write_video
from surgphase.config.params import make_params


def environment(count=1, **plan):
    """Variables under which Python processes fail. Each value of `plan` is a pattern of paths.

    `kill_at` kills the process group as the `count`th such file is about to take its place, so the
    process must have a session of its own. `crash_on`, `hang_on`, `raise_on` and `exit_on` strike a
    decoder as it opens such a file.
    """
    paths = [str(Path(__file__).with_name("saboteur")), os.environ.get("PYTHONPATH")]
    plan |= {"count": count, "spare_session": os.getsid(0)}
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "SABOTAGE": json.dumps(plan)}


def killed_repro(root, kill_at, count):
    """Returns what the run printed."""
    result = subprocess.run(
        ["dvc", "repro"],
        cwd=root,
        env=ENVIRONMENT | environment(count, kill_at=kill_at),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    assert result.returncode == -9, result.stdout
    return result.stdout


def add_video(root, name, seed, seconds=30):
    phases, rng = make_params().phases, np.random.default_rng(seed)
    path = Path(root, "data/videos", f"{name}.mp4")
    write_video(path, draw_timeline(phases, seconds, seed, rng), phases, 48, rng)
    return path


def contents(folder):
    """The bytes of each finished file, by its path below `folder`."""
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def versions(folder):
    """Changes for each file that is written again, even with the same bytes."""
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}
