import os
import subprocess
import sys

import pytest

from surgphase.core import processes


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 6),
        ({"cpu.max": "max 100000\n"}, 6),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "900000 100000\n"}, 6),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 6),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_cores_follow_the_affinity_and_the_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setattr(processes, "_CGROUP", tmp_path)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert processes.usable_cores() == cores


@pytest.mark.parametrize(("chosen", "policy"), [({}, "passive"), ({"OMP_WAIT_POLICY": "x"}, "x")])
def test_a_command_waits_passively_unless_the_user_has_chosen(chosen, policy):
    script = (
        "import atexit, os, sys; from surgphase.cli.main import main;"
        "assert 'torch' not in sys.modules; sys.argv[1:] = ['--help'];"
        "atexit.register(lambda: print(os.environ['OMP_WAIT_POLICY'])); main()"
    )
    others = {key: value for key, value in os.environ.items() if key != "OMP_WAIT_POLICY"}
    output = subprocess.check_output([sys.executable, "-c", script], env=others | chosen, text=True)
    assert output.split()[-1] == policy
