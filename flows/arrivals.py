"""Which recordings have stopped growing, and which of those are still to be labelled.

A recording has settled when two looks, `settle_seconds` apart by this machine's clock, find it the
same. Its own times cannot tell: copying tools set them back, and a share has a clock of its own.
Looking, unlike the notices of a file system, also works on a share.
"""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flows import places
from surgphase.archive import availability
from surgphase.config.sections import IntakeSettings
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.video.discovery import find_recordings

SEEN = places.RUNS / "seen.json"  # path: [stamp, when it was first seen with that stamp]
ADMITTED = places.RUNS / "admitted.json"  # path: stamp, for the run in progress
LABELLED = places.RUNS / "labelled.json"  # The same, for the last intake that succeeded


@dataclass(frozen=True)
class Look:
    settled: dict[str, str]
    growing: set[str]


def look(settle_seconds: float) -> Look:
    before, began = _read(SEEN), time.time()
    recordings, problems = find_recordings(workspace.VIDEOS)
    paths = [each.parts[0] for each in recordings] + [Path(each.file) for each in problems]
    seen: dict[str, Any] = {}
    for path in paths:
        stamp, now = availability.stamp(path), time.time()
        old, since = before.get(str(path), (None, now))
        seen[str(path)] = [stamp, min(since, now) if stamp == old else now]
    if seen != before:
        write_text(SEEN, json.dumps(seen))
    still = {path: s for path, (s, since) in seen.items() if began - since >= settle_seconds}
    return Look(still, seen.keys() - still.keys())


def news(settle_seconds: float) -> set[tuple[str, str]]:
    """The recordings that have settled since the last intake, with stamps, or gone, with none."""
    found, labelled = look(settle_seconds), _read(LABELLED)
    gone = labelled.keys() - found.settled.keys() - found.growing
    return (found.settled.items() - labelled.items()) | {(path, "") for path in gone}


def admit(settings: IntakeSettings, say: Callable[[str], object]) -> dict[str, str]:
    """List the settled recordings. Returns the environment that keeps a scan to them.

    It first waits for the others, long enough that one which was only renamed or touched settles
    again and keeps its labels.
    """
    deadline = time.monotonic() + 2 * settings.settle_seconds
    found = look(settings.settle_seconds)
    if found.growing:
        say(f"Waiting for recordings to stop changing: {len(found.growing)}.")
    while found.growing and time.monotonic() < deadline:
        time.sleep(min(settings.poll_seconds, settings.settle_seconds / 2))
        found = look(settings.settle_seconds)
    write_text(ADMITTED, json.dumps(found.settled))
    return {availability.VARIABLE: str(ADMITTED.resolve())}


def mark_labelled() -> set[Path]:
    """Returns the recordings that the last intake had not seen as they are now."""
    fresh = _read(ADMITTED).items() - _read(LABELLED).items()
    ADMITTED.replace(LABELLED)
    return {Path(path) for path, _ in fresh}


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
