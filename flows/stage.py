"""`python -m flows.stage SCRIPT`: how `dvc.yaml` runs a stage.

A stage neither imports Prefect nor talks to it. If a plain `dvc repro` finds a server, its stages
copy their output to a log, which `flows.follower` shows from a process of its own.
"""

import os
import runpy
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import psutil

from flows import places
from surgphase.core import workspace
from surgphase.core.processes import prepare_process
from surgphase.core.progress import VARIABLE, append


class Tee:
    """A stream that also writes to the run's log."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        append(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main() -> None:
    prepare_process()
    sys.argv = sys.argv[1:]
    stage = os.environ.get("DVC_STAGE")
    # DVC's locks end with DVC, so they do not cover a stage that outlives it.
    waiting = "Waiting for a stage of another run to end."
    origin = workspace.experiment_origin()
    with places.turn((origin or Path()) / places.STAGE_LOCK, lambda: print(waiting, flush=True)):
        if origin:
            _borrow_from(origin)
        elif stage:
            _notice_a_move()
        followed = False
        with suppress(OSError, psutil.Error):
            followed = bool(stage) and _join_follower()
        if followed:
            append(f"\nRunning stage '{stage}':\n")
            sys.stdout, sys.stderr = Tee(sys.stdout), Tee(sys.stderr)
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
        try:
            runpy.run_path(sys.argv[0], run_name="__main__")
        except BaseException as error:
            if followed and not (isinstance(error, SystemExit) and not error.code):
                append(f"\nERROR: failed to reproduce '{stage}'\n")
            raise


def _borrow_from(origin: Path) -> None:
    """An experiment's copy holds only what git tracks. Link the inputs and the per-video cache."""
    own = (workspace.OUTPUTS.name, workspace.WORK.name, workspace.REVIEW.name)
    inputs = [Path(each.name) for each in origin.glob("[!.]*") if each.name not in own]
    (origin / workspace.CACHE).mkdir(parents=True, exist_ok=True)
    workspace.WORK.mkdir(exist_ok=True)
    for path in [*inputs, workspace.CACHE]:
        if not os.path.lexists(path):
            path.symlink_to(origin / path)
    if (origin / workspace.LEDGERS).exists() and not workspace.LEDGERS.exists():
        shutil.copytree(origin / workspace.LEDGERS, workspace.LEDGERS)


def _notice_a_move() -> None:
    """A workspace may have been cloned, copied or given another Python since it last ran."""
    noted = workspace.WHEREABOUTS
    if not noted.exists() or noted.read_text("utf-8") != workspace.whereabouts(Path()):
        from surgphase.admin.scaffold import localise

        localise(Path())


def _join_follower() -> bool:
    """Whether a follower wants this stage's output. A run's first stage starts it."""
    dvc = psutil.Process(os.getppid())
    while "flows.stage" in " ".join(dvc.cmdline()):  # DVC's shell
        dvc = psutil.Process(dvc.ppid())
    name = f"{dvc.pid}-{dvc.create_time():.0f}"
    first = not places.LATEST.exists() or places.LATEST.read_text() != name
    places.LATEST.write_text(name)
    if VARIABLE in os.environ:  # A flow started this run, and has its output already.
        return False
    log = places.RUNS.resolve() / f"{name}.log"
    if first and (places.hospital_url() or places.served_url()):
        log.touch(0o600)
        with (places.RUNS / "follower.txt").open("w") as errors:
            subprocess.Popen(
                [sys.executable, "-m", "flows.follower", str(log), str(dvc.pid), *dvc.cmdline()],
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                start_new_session=True,
            )
    if log.exists():
        os.environ[VARIABLE] = str(log)
    return VARIABLE in os.environ


if __name__ == "__main__":
    main()
