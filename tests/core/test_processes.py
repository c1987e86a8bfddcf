import os
import subprocess
import sys

import pytest

from surgphase.core import processes


def test_cores_follow_the_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    assert processes.usable_cores() == 1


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
