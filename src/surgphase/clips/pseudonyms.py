"""Random names for the videos that clips were cut from, and their key."""

import secrets
from collections.abc import Container, Mapping
from dataclasses import dataclass

from filelock import FileLock

from surgphase.core import workspace
from surgphase.core.manifest import Manifest
from surgphase.core.tables import csv_text
from surgphase.pipeline.publishing import deliver


@dataclass(frozen=True)
class _Row:
    video: str
    pseudonym: str


PSEUDONYMS = workspace.OUTPUTS / "pseudonyms.csv"
_KEY = Manifest(workspace.LEDGERS / "pseudonym_key.json", dict[str, _Row])  # By content id


def pseudonyms(names: Mapping[str, str]) -> dict[str, str]:
    """From the videos' names by content id, a pseudonym by content id. A video keeps its own."""
    workspace.LEDGERS.mkdir(parents=True, exist_ok=True)
    with FileLock(_KEY.path.with_suffix(".lock")):
        key = _KEY.read() if _KEY.path.exists() else {}
        for video, name in names.items():
            given = key[video].pseudonym if video in key else f"case-{secrets.token_hex(5)}"
            key[video] = _Row(name, given)
        _write(key)
    return {video: key[video].pseudonym for video in names}


def forget_pseudonyms(videos: Container[str]) -> None:
    if _KEY.path.exists():
        _write({video: row for video, row in _KEY.read().items() if video not in videos})


def _write(key: dict[str, _Row]) -> None:
    _KEY.write(key)
    rows = sorted([row.video, row.pseudonym] for row in key.values())
    deliver(PSEUDONYMS, {"": csv_text(["video", "pseudonym"], rows)})  # DVC must not push it.
