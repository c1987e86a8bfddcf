"""`dvc repro` behind a button: its progress, and what it changed."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import psutil

from surgphase.core.progress import VARIABLE, parse_progress
from surgphase.core.workspace import UPDATE_LOG
from surgphase.editor.catalogue import last_estimate, last_run, stages_in
from surgphase.pipeline.estimate import changed_seconds
from surgphase.pipeline.manifests import Estimate, Labelled

NAMED = 5  # Of the videos that changed most

_STAGE = re.compile(r"^(?:Running stage|Stage) '(.+?)'", re.MULTILINE)
_ERROR = re.compile(r"^(?:error: |ERROR: |Traceback )", re.MULTILINE)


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
    state: Literal["idle", "running", "done", "failed"] = "idle"
    share: float = 0  # Of the stages
    stage: str = ""
    detail: str = ""  # What the stage is doing, or why it failed
    outcome: Outcome | None = None


class Updater:
    """One run at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._status, self._stages = Status(), 1
        self._dvc: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._lock:
            if self._status.state == "running":
                return
            before = last_run(), last_estimate()
            self._stages = len(stages_in("dvc.yaml")) or 1
            # The stages call `python`, which must be this one even if it is not activated.
            path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
            settings = {"PATH": path, VARIABLE: str(UPDATE_LOG.resolve()), "PYTHONUNBUFFERED": "1"}
            UPDATE_LOG.parent.mkdir(exist_ok=True)
            UPDATE_LOG.write_bytes(b"")
            with UPDATE_LOG.open("ab") as log:
                self._dvc = subprocess.Popen(
                    [sys.executable, "-m", "dvc", "--wait-for-lock", "repro"],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=os.environ | settings,
                )
            self._status = Status("running")
            threading.Thread(target=self._finish, args=[self._dvc, *before], daemon=True).start()

    def status(self) -> Status:
        if (status := self._status).state != "running":
            return status
        *earlier, stage, output = ["", "", *_STAGE.split(_read_log())]
        reports = [each for each in map(parse_progress, output.splitlines()) if each]
        percent, detail = reports[-1] if reports else (0, "")
        done = len(set(earlier[3::2]) - {stage})
        share = min((done + percent / 100) / self._stages, 1)
        return replace(status, share=share, stage=stage, detail=detail)

    def close(self) -> None:
        """A run that is cut short keeps the last results, and the next goes on from there."""
        if self._dvc and self._dvc.poll() is None:
            with suppress(psutil.Error):
                dvc = psutil.Process(self._dvc.pid)
                for process in [dvc, *dvc.children(recursive=True)]:
                    process.terminate()

    def _finish(
        self, dvc: subprocess.Popen[bytes], labelled: list[Labelled], estimate: Estimate | None
    ) -> None:
        if dvc.wait():
            log = _read_log()
            error = _ERROR.search(log)
            self._status = Status("failed", detail=log[error.start() if error else 0 :][-3000:])
        else:
            outcome = compare(labelled, last_run(), estimate, last_estimate())
            UPDATE_LOG.unlink(missing_ok=True)
            self._status = Status("done", 1, outcome=outcome)


def compare(
    old: Sequence[Labelled],
    new: Sequence[Labelled],
    before: Estimate | None,
    after: Estimate | None,
) -> Outcome:
    earlier = {each.entry.operation.id for each in old}
    changed, compared = changed_seconds(old, [v for v in new if v.entry.operation.split != "test"])
    most = sorted(changed.items(), key=lambda each: -each[1])[:NAMED]
    first = sum(each.entry.operation.id not in earlier for each in new)
    return Outcome(before, after, first, compared, sum(changed.values()), len(changed), most)


def _read_log() -> str:
    with suppress(OSError):
        return UPDATE_LOG.read_text(encoding="utf-8", errors="replace")
    return ""
