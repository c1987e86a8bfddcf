"""The workspace as the editor sees it, looked at again whenever a file that matters changes."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from surgphase.archive.audit import audit_table
from surgphase.archive.identity import content_id
from surgphase.archive.inventory import Inventory, inspect_data
from surgphase.archive.operations import Video
from surgphase.config.params import AUTO, RATE, Params, read_params, settled_rate
from surgphase.core import workspace
from surgphase.core.hashing import digest
from surgphase.core.timeline import Timeline
from surgphase.editor.marks import annotation
from surgphase.editor.phases import set_phases
from surgphase.errors import UserError
from surgphase.labels.matching import Videos
from surgphase.pipeline.manifests import ESTIMATE, LABELLED, Estimate, Labelled
from surgphase.review.candidates import last_run
from surgphase.review.storing import review_file
from surgphase.video.recording import VideoError

_Status = tuple[int, int, int] | None


class UnknownVideo(UserError):
    pass


@dataclass(frozen=True)
class Snapshot:
    params: Params
    inventory: Inventory
    videos: dict[str, Video]  # By a key that holds no name, for addresses and browsers' storage
    runs: dict[str, Labelled]  # By name: what the last run made of the same footage
    gone: set[str]  # The names of the last run's videos that are no longer there
    no_guesses: str  # Why no video may show a guess; empty if they may.

    def why_unguided(self, video: Video) -> str:
        """Why the video is annotated from nothing. Empty if the teacher may help."""
        if video.blind:
            return "A test or audit video never shows a guess, so that the figures stay honest."
        if self.no_guesses:
            return self.no_guesses
        if (run := self.runs.get(video.name)) is None:
            return "The model has not seen this video yet. Update the archive for its guesses."
        return run.unfamiliar and f"The model's guesses are not shown: {run.unfamiliar}."

    def why_locked(self, video: Video) -> str:
        """Marks must not be laid over an annotation that cannot be shown. Empty if none is."""
        for problem in self.inventory.blocking:
            file = Path(problem.file)
            if file.is_relative_to(workspace.ANNOTATIONS) and file != review_file(video):
                name = file.relative_to(workspace.ANNOTATIONS).with_suffix("").as_posix()
                about = Videos(each.name for each in self.inventory.videos).named_by(name)
                if video.name in about or not about:  # Such a file may be about any video.
                    return f"This video cannot be marked until a file is mended. {problem}"
        return ""


class Catalogue:
    """Its methods raise UserError, and may be called from any thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._snapshot: Snapshot | None = None
        self._seen: dict[Path, object] = {}  # Settings, annotations and the last run
        self._footage: dict[Path, _Status] = {}
        self._own: set[Path] = set()  # Where the editor writes each video's review
        self._reviews: dict[str, tuple[_Status, Timeline | None]] = {}

    def snapshot(self) -> Snapshot:
        """With any video that has come, gone or changed."""
        with self._lock:
            blocked = self._snapshot and self._snapshot.inventory.blocking  # By a review, perhaps
            return self._look() if blocked else self._fresh(self._footage)

    def video(self, key: str) -> tuple[Snapshot, Video]:
        with self._lock:
            known = self._snapshot and self._snapshot.videos.get(key)
            snapshot = self._fresh(known.recording.parts if known else self._footage)
        if key not in snapshot.videos:
            raise UnknownVideo(f"this video is no longer in {workspace.VIDEOS}, or was renamed.")
        return snapshot, snapshot.videos[key]

    def as_annotated(self, snapshot: Snapshot, video: Video) -> Video:
        """With the edits since the snapshot was taken."""
        status = _status(review_file(video))
        with self._lock:
            if video.name not in self._reviews or self._reviews[video.name][0] != status:
                timeline = annotation(video, snapshot.params)
                self._reviews[video.name] = status, timeline if timeline.stated else None
            return replace(video, timeline=self._reviews[video.name][1])

    def set_phases(
        self, was: Sequence[str], phases: Sequence[str], renamed: Mapping[str, str]
    ) -> None:
        with self._lock:
            old = self._look()
            if old.params.phases != list(was):
                raise UserError("someone else has changed the phases. Reload the page to see them.")
            set_phases(old.params, old.inventory, phases, renamed)

    def _fresh(self, footage: Iterable[Path]) -> Snapshot:
        moved = any(_status(path) != self._footage.get(path) for path in footage)
        if self._snapshot is None or moved or _watched(self._own) != self._seen:
            return self._look()
        return self._snapshot

    def _look(self) -> Snapshot:
        seen, params = _watched(set()), read_params()
        inventory = inspect_data(params)
        paths = {Path(problem.file) for problem in inventory.problems}
        paths |= {part for video in inventory.videos for part in video.recording.parts}
        paths |= {workspace.VIDEOS, *(folder for path in paths for folder in path.parents)}
        self._footage = {p: _status(p) for p in paths if p.is_relative_to(workspace.VIDEOS)}
        self._own = set(map(review_file, inventory.videos))
        self._seen = {path: status for path, status in seen.items() if path not in self._own}
        self._reviews = {}
        here = str(Path.cwd())
        videos = {digest([here, v.name, repr(v.facts.duration)]): v for v in inventory.videos}
        last = {each.entry.name: each for each in last_run()}
        runs, gone = _runs(inventory.videos, last), last.keys() - {v.name for v in videos.values()}
        self._snapshot = Snapshot(
            params, inventory, videos, runs, gone, _no_guesses(params, inventory)
        )
        return self._snapshot


def last_estimate() -> Estimate | None:
    with suppress(FileNotFoundError, ValidationError):
        return ESTIMATE.read()
    return None


def stages_in(file: str) -> dict[str, Any]:
    """Of `dvc.yaml` or `dvc.lock`. There are none if it cannot be read, which DVC will explain."""
    with suppress(OSError, YAMLError, LookupError, TypeError):
        return dict(YAML(typ="safe").load(Path(file))["stages"])
    return {}


def _runs(videos: Iterable[Video], last: Mapping[str, Labelled]) -> dict[str, Labelled]:
    """Only the videos of the last run are hashed, and the run has left their hashes behind."""
    runs = {}
    for video in videos:
        with suppress(VideoError):
            run = last.get(video.name)
            if run and content_id(video.recording.parts) == run.entry.operation.id:
                runs[video.name] = run
    return runs


def _no_guesses(params: Params, inventory: Inventory) -> str:
    if not LABELLED.path.exists():
        return "There is no model yet. It will learn from what you mark here."
    if any(
        not Path(each.file).is_relative_to(workspace.ANNOTATIONS) for each in inventory.blocking
    ):
        return "No guess is shown until the problems in the list are mended: they may hide a split."
    if not _labelled_alike(params):
        return "The model was made with other settings. Update the archive for its guesses."
    return ""


def other_settings() -> bool:
    """Whether `params.yaml` now has another value for a setting than a stage last ran with."""
    now = YAML(typ="safe").load(workspace.PARAMS)
    for stage in stages_in("dvc.lock").values():
        for key, value in stage.get("params", {}).get(workspace.PARAMS.name, {}).items():
            with suppress(LookupError, TypeError):
                if reduce(getitem, key.split("."), now) != value:
                    return True
    return False


def _labelled_alike(params: Params) -> bool:
    """Whether the archive was labelled with these phases, at this rate."""
    with suppress(LookupError):
        stages = stages_in("dvc.lock")
        taught = stages["pseudo_label"]["params"][workspace.PARAMS.name]["phases"]
        written = stages["frames"]["params"][workspace.PARAMS.name]["video"]["fps"]
        fps = settled_rate() if written == AUTO else written
        return list(map(str, taught)) == params.phases and bool(fps == params.video.fps)
    return False


def _watched(reviews: set[Path]) -> dict[Path, object]:
    """Reviews are left out: they change with each edit, and are read when they are needed."""
    paths = [workspace.PARAMS, workspace.LISTING, workspace.HIDDEN, RATE.path, LABELLED.path]
    for parent, folders, files in os.walk(workspace.ANNOTATIONS):
        folders[:] = [name for name in folders if name[0] != "."]
        paths += [Path(parent, n) for n in files if n[0] != "."]
    drawn = {workspace.AUDIT: _drawn(_status(workspace.AUDIT))}
    return {path: _status(path) for path in paths if path not in reviews} | drawn


@lru_cache(1)
def _drawn(status: _Status) -> object:
    """The audit's operations. Its moments change with each answer, and matter to no other page."""
    with suppress(UserError):
        table = audit_table()[1]
        return [row.cells for row in table.rows if not row.cell(table.column("time"))]
    return status


def _status(path: Path) -> _Status:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
