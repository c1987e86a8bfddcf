"""Scores, problems and progress in the UI.

Descriptions are rendered as Markdown and table cells as plain text, so users' text goes in cells.
"""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast
from uuid import UUID

from prefect import get_run_logger
from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from surgphase.core import workspace
from surgphase.core.tables import read_rows
from surgphase.errors import Problem

MOST_PROBLEMS = 1000
PROGRESS_SECONDS = 2


@contextmanager
def _optional() -> Iterator[None]:
    """An artifact is not worth a run."""
    try:
        yield
    except Exception as error:
        get_run_logger().warning("An artifact was not saved: %s", error)


@_optional()
def publish_scores() -> None:
    rows = [
        {"model": model} | {key: value for key, value in row.items() if not isinstance(value, dict)}
        for model, row in json.loads(workspace.METRICS.read_bytes()).items()
        if isinstance(row, dict)
    ]
    if rows:
        create_table_artifact(rows, "scores", f"From {workspace.METRICS}.")


def read_problems() -> list[Problem]:
    with _optional():
        if workspace.PROBLEMS.exists():
            return [Problem(row.cell(0), row.cell(1)) for row in read_rows(workspace.PROBLEMS)[1:]]
    return []


@_optional()
def publish_problems(problems: Sequence[Problem]) -> None:
    shown = [{"file": each.file, "problem": each.problem} for each in problems[:MOST_PROBLEMS]]
    part = f" The first {len(shown)} are shown." if len(shown) < len(problems) else ""
    create_table_artifact(shown, "problems", f"{len(problems)} in {workspace.PROBLEMS}.{part}")


class ProgressBar:
    """One artifact, which shows whatever its stage is counting now."""

    def __init__(self) -> None:
        self._id: UUID | None = None
        self._unsent: tuple[float, str] | None = None
        self._due = 0.0

    def update(self, percent: float, description: str) -> None:
        self._unsent = percent, re.sub(r"([^\w\s]|_)", r"\\\1", description, flags=re.ASCII)
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        if self._unsent:
            (percent, text), self._unsent = self._unsent, None
            with _optional():
                if self._id:
                    update_progress_artifact(self._id, percent, text)
                else:
                    self._id = cast(UUID, create_progress_artifact(percent, description=text))
            self._due = time.monotonic() + PROGRESS_SECONDS
