"""The files through which servers and runs in a workspace find each other."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from surgphase.core.workspace import WORK

HOME = WORK / "prefect"  # Only its owner can open it.
PASSWORD = HOME / "password"
ADDRESS = HOME / "address"
SERVER_LOG = HOME / "server.log"

RUNS = WORK / "runs"
SERVE_LOCK = RUNS / "serve.lock"
DATABASE_LOCK = RUNS / "database.lock"
FLOW_LOCK = RUNS / "flow.lock"
STAGE_LOCK = RUNS / "stage.lock"
LATEST = RUNS / "latest"  # Names the DVC process that last started a stage.


def hospital_url() -> str | None:
    return os.environ.get("PREFECT_API_URL") or None


def served_url() -> str | None:
    """The API that `serve` is running. One that was killed leaves its address, but no lock."""
    try:
        url = ADDRESS.read_text(encoding="utf-8")
        with FileLock(SERVE_LOCK, timeout=0):
            return None
    except Timeout:
        return url
    except OSError:
        return None


@contextmanager
def turn(path: Path, waiting: Callable[[], object]) -> Iterator[None]:
    """Hold a lock, calling `waiting` first if it is taken. A killed process loses its locks."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        waiting()
        lock.acquire(poll_interval=0.2)
    try:
        yield
    finally:
        lock.release()
