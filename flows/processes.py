"""Starting, awaiting and stopping the commands behind the flows."""

import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from flows import places
from flows.transcript import tail
from surgphase.core import progress

STOP_SECONDS = 10


@dataclass(frozen=True)
class Command:
    name: str
    process: subprocess.Popen[bytes]
    lines: Iterator[str]

    def failure(self) -> str | None:
        status = self.process.wait()
        return f"`{self.name}` ended with status {status}." if status else None


@contextmanager
def started(name: str, arguments: Sequence[str], settings: Mapping[str, str]) -> Iterator[Command]:
    """Run Python with its output in a file, so that a slow reader never holds it up."""
    log = places.RUNS.resolve() / f"{uuid.uuid4().hex}.log"
    # The stages call `python`, which must be this one even if its environment is not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    environment = {"PATH": path, "PYTHONUNBUFFERED": "1", progress.VARIABLE: str(log), **settings}
    log.touch(0o600)
    with log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | environment,
        )
    try:
        yield Command(name, process, tail(log, lambda: process.poll() is not None))
    finally:
        _stop(process, gently=name.startswith("dvc"))
        log.unlink()


def wait_for_end(process: psutil.Process) -> None:
    """Unlike `Process.wait`, this does not wait for the parent to collect it."""
    with suppress(psutil.NoSuchProcess):
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)


def _stop(process: subprocess.Popen[bytes], gently: bool) -> None:
    """DVC ends by itself when its stage does, and then leaves `dvc.lock` whole."""
    deadline = time.monotonic() + STOP_SECONDS
    while process.poll() is None:
        late = time.monotonic() > deadline
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.pid)
            for each in parent.children(recursive=True) + ([parent] if late or not gently else []):
                with suppress(psutil.NoSuchProcess):
                    (each.kill if late else each.terminate)()
        time.sleep(0.1)
