"""How soon `surgphase --help` answers, and `surgphase check` on the demo's workspace."""

import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import seconds, within

from surgphase.admin.scaffold import create_workspace
from surgphase.admin.synthetic import write_archive
from surgphase.config.params import make_params

SURGPHASE = Path(sys.executable).with_name("surgphase")


def command(root, word, limit):
    """The first run counts too if it is the slowest, since `check` remembers what it probed."""

    def run():
        subprocess.run([SURGPHASE, word], cwd=root, check=True, capture_output=True)

    times = [seconds(run) for _ in range(7)]
    return within(f"surgphase {word}", max(times[0], statistics.median(times)), limit)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        create_workspace(Path(scratch), {})
        write_archive(Path(scratch), make_params().phases)
        sys.exit(not all([command(scratch, "--help", 0.5), command(scratch, "check", 2)]))
