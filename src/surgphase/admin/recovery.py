"""Mending DVC's own files, which it writes in place and checks before any stage can run."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException  # type: ignore[import-untyped]
from dvc.lock import LockError  # type: ignore[import-untyped]
from dvc.repo import Repo  # type: ignore[import-untyped]
from dvc.schema import COMPILED_LOCKFILE_SCHEMA  # type: ignore[import-untyped]
from dvc.utils.strictyaml import load  # type: ignore[import-untyped]
from pydantic import BaseModel, ValidationError

from surgphase.core.processes import is_alive
from surgphase.errors import UserError

_LOCK_FILE = Path("dvc.lock")


class Busy(UserError):
    def __init__(self) -> None:
        super().__init__("DVC is running in this workspace. Try again when it has ended.")


class _Holder(BaseModel):
    pid: int


class _Claims(BaseModel):
    """DVC's `rwlock`: who reads and writes which path."""

    read: dict[str, list[_Holder]] = {}
    write: dict[str, _Holder] = {}


@contextmanager
def idle_repository() -> Iterator[Any]:
    """DVC's repository, locked against any run. Claims that a killed run left are dropped."""
    try:
        with Repo() as repo, repo.lock:
            claims = Path(repo.tmp_dir) / "rwlock"
            if claims.exists() and _is_held(claims):
                raise Busy
            claims.unlink(missing_ok=True)
            yield repo
    except LockError:
        raise Busy from None
    except DvcException as error:
        raise UserError(f"DVC cannot open this workspace: {error}") from None
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"DVC cannot use its databases ({error}). If the disk is full, free some space and try "
            "again. If it is not, delete .dvc_site_cache, which only saves time."
        ) from None


def recover() -> Path | None:
    """Let `dvc repro` start again. Returns where `dvc.lock` was put, if it was cut short."""
    with idle_repository():
        try:
            if _LOCK_FILE.exists() and _LOCK_FILE.stat().st_size:
                load(str(_LOCK_FILE), schema=COMPILED_LOCKFILE_SCHEMA)
        except DvcException:
            # The run cache and the per-video cache still hold what it recorded.
            return _LOCK_FILE.replace(_LOCK_FILE.with_suffix(".lock.broken"))
    return None


def _is_held(path: Path) -> bool:
    """DVC asks only whether a process has the holder's number, as another may after a restart."""
    try:
        claims = _Claims.model_validate_json(path.read_bytes())
    except ValidationError:
        return False
    holders = [*claims.write.values(), *(one for each in claims.read.values() for one in each)]
    return any(is_alive(holder.pid, path.stat().st_mtime) for holder in holders)
