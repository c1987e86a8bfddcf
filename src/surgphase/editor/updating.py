"""`dvc repro` behind a button: its progress, and what it changed.

An update is a process of its own, which keeps its status in a file. So every tab and every editor
of the workspace sees the same, also after a crash.
"""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from surgphase.admin.recovery import Busy, recover
from surgphase.core.manifest import Manifest
from surgphase.core.processes import is_alive
from surgphase.core.progress import VARIABLE, parse_progress
from surgphase.core.workspace import UPDATE_LOG, UPDATE_STATUS
from surgphase.editor.catalogue import last_estimate, stages_in
from surgphase.errors import UserError
from surgphase.pipeline.estimate import changed_seconds
from surgphase.pipeline.manifests import Estimate, Labelled
from surgphase.review.candidates import last_run

NAMED = 5  # Of the videos that changed most
POLL_SECONDS = 1

_STAGE = re.compile(r"^(?:Running stage|Stage) '(.+?)'", re.MULTILINE)
_USERS_ERROR = re.compile(r"^error: (?:\[Errno \d+\] )?(.*(?:\n  .*)*)", re.MULTILINE)
_REFUSAL = "is busy, it is being blocked by"


@dataclass(frozen=True)
class Outcome:
    """Only the machine's labels are compared, and only where both runs left them to it."""

    before: Estimate | None
    after: Estimate | None
    new: int  # Videos labelled for the first time
    compared: float  # Seconds
    changed: float  # Seconds
    videos: int  # In which some changed
    most: list[tuple[str, float]] = field(default_factory=list)  # Names and seconds


@dataclass(frozen=True)
class Status:
    state: Literal["idle", "waiting", "running", "done", "failed", "stopped"] = "idle"
    share: float = 0  # Of the stages
    stage: str = ""
    detail: str = ""  # What the stage is doing, or why it failed
    outcome: Outcome | None = None
    process: int = 0  # The update's own, until it has ended


_STATUS = Manifest(UPDATE_STATUS, Status)


class Updater:
    """One update at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._own: subprocess.Popen[bytes] | None = None

    def status(self) -> Status:
        with suppress(FileNotFoundError, ValidationError):
            status = _STATUS.read()
            if status.process and not is_alive(status.process, UPDATE_STATUS.stat().st_mtime):
                status = _STATUS.read()  # It may have ended well just now.
                return replace(status, state="stopped", process=0) if status.process else status
            return status
        return Status()

    def start(self) -> None:
        with self._lock:
            if self.status().process:
                return
            # The stages call `python`, which must be this one even if it is not activated.
            path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
            settings = {"PATH": path, VARIABLE: str(UPDATE_LOG.resolve()), "PYTHONUNBUFFERED": "1"}
            UPDATE_LOG.parent.mkdir(exist_ok=True)
            with UPDATE_LOG.open("ab") as log:
                self._own = subprocess.Popen(
                    [sys.executable, "-m", __name__],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=os.environ | settings,
                    start_new_session=True,
                )
            _STATUS.write(Status("running", process=self._own.pid))

    def cancel(self) -> None:
        """As Ctrl-C would. The last results stay, and the next update goes on from there."""
        if process := self.status().process:
            with suppress(ProcessLookupError):
                os.killpg(process, signal.SIGINT)

    def forget(self) -> None:
        """Someone has read how the update ended."""
        with self._lock:
            if not self.status().process:
                UPDATE_STATUS.unlink(missing_ok=True)

    def close(self) -> None:
        if self._own and self._own.poll() is None:
            self.cancel()


def _update() -> Status:
    """Returns how it ended."""
    status, stages = Status("running", process=os.getpid()), len(stages_in("dvc.yaml")) or 1
    while True:
        try:
            recover()
        except Busy:
            _STATUS.write(replace(status, state="waiting"))
            time.sleep(POLL_SECONDS)
            continue
        except UserError as error:
            return Status("failed", detail=str(error))
        labelled, estimate = last_run(), last_estimate()
        UPDATE_LOG.write_bytes(b"")
        dvc = subprocess.Popen([sys.executable, "-m", "dvc", "--wait-for-lock", "repro"])
        try:
            while dvc.poll() is None:
                _STATUS.write(status := advanced(status, _read_log(), stages))
                time.sleep(POLL_SECONDS)
        finally:
            dvc.wait()
        if not dvc.returncode:
            UPDATE_LOG.unlink(missing_ok=True)
            outcome = compare(labelled, last_run(), estimate, last_estimate())
            return Status("done", 1, outcome=outcome)
        if _REFUSAL not in (log := _read_log()):  # Otherwise another run got in first.
            reached = advanced(status, log, stages)
            return Status("failed", reached.share, reached.stage, why_failed(log))


def why_failed(log: str) -> str:
    match = _USERS_ERROR.search(log)
    return match[1] if match else f"it failed unexpectedly. {UPDATE_LOG} has the details."


def advanced(status: Status, log: str, stages: int) -> Status:
    """A stage may have several progress bars, and the share never goes back with them."""
    *earlier, stage, output = ["", "", *_STAGE.split(log)]
    reports = [each for each in map(parse_progress, output.splitlines()) if each]
    percent, detail = reports[-1] if reports else (0, "")
    share = min((len(set(earlier[3::2]) - {stage}) + percent / 100) / stages, 0.99)
    return replace(status, share=max(share, status.share), stage=stage, detail=detail)


def compare(
    old: Sequence[Labelled],
    new: Sequence[Labelled],
    before: Estimate | None,
    after: Estimate | None,
) -> Outcome:
    earlier = {each.entry.operation.id for each in old}
    changed, compared = changed_seconds(old, [v for v in new if not v.entry.operation.blind])
    most = sorted(changed.items(), key=lambda each: -each[1])[:NAMED]
    first = sum(each.entry.operation.id not in earlier for each in new)
    return Outcome(before, after, first, compared, sum(changed.values()), len(changed), most)


def _read_log() -> str:
    with suppress(OSError):
        return UPDATE_LOG.read_text(encoding="utf-8", errors="replace")
    return ""


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _STATUS.write(_update())
