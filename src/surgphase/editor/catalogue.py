"""The workspace as the editor sees it, looked at again whenever a file that matters changes."""

import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from surgphase.archive.identity import content_id
from surgphase.archive.inventory import Inventory, inspect_data
from surgphase.archive.operations import Video
from surgphase.config.editing import with_settings
from surgphase.config.params import AUTO, RATE, Params, read_params, settled_rate
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.core.hashing import digest
from surgphase.core.timeline import Timeline
from surgphase.editor.marks import annotation
from surgphase.errors import UserError
from surgphase.labels.formats.reviews import SUFFIX
from surgphase.labels.vocabulary import Vocabulary
from surgphase.pipeline.manifests import ESTIMATE, LABELLED, Estimate, Labelled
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
    no_guesses: str  # Why no video may show a guess; empty if they may.

    def why_unguided(self, video: Video) -> str:
        """Why the video is annotated from nothing. Empty if the teacher may help."""
        if video.split == "test":
            return "A test video never shows a guess, so that the scores stay honest."
        if self.no_guesses:
            return self.no_guesses
        if (run := self.runs.get(video.name)) is None:
            return "The model has not seen this video yet. Update the archive for its guesses."
        return run.unfamiliar and f"The model's guesses are not shown: {run.unfamiliar}."


class Catalogue:
    """Its methods raise UserError, and may be called from any thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._snapshot: Snapshot | None = None
        self._seen: dict[Path, _Status] = {}  # Settings, annotations and the last run
        self._footage: dict[Path, _Status] = {}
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
        status = _status(review_file(video.name))
        with self._lock:
            if video.name not in self._reviews or self._reviews[video.name][0] != status:
                timeline = annotation(video, snapshot.params)
                self._reviews[video.name] = status, timeline if timeline.stated else None
            return replace(video, timeline=self._reviews[video.name][1])

    def set_phases(self, was: Sequence[str], phases: Sequence[str]) -> None:
        """Unless that would break an annotation, or change what its numbers mean."""
        with self._lock:
            old = self._look()
            if old.params.phases != list(was):
                raise UserError("someone else has changed the phases. Reload the page to see them.")
            try:
                params = Params.model_validate(old.params.model_dump() | {"phases": phases})
            except ValidationError as error:
                raise UserError(" ".join(f"{e['msg']}." for e in error.errors())) from None
            Vocabulary(params.phases, params.labels)
            after = {video.name: video.timeline for video in inspect_data(params).videos}
            for video in old.inventory.videos:
                if video.timeline and after.get(video.name) != video.timeline:
                    raise UserError(
                        f"the annotation of {video.name} would break or change its meaning. Keep "
                        "the phases that it uses and, if it numbers them, their order."
                    )
            text = workspace.PARAMS.read_text(encoding="utf-8")
            write_text(workspace.PARAMS, with_settings(text, {"phases": params.phases}))

    def _fresh(self, footage: Iterable[Path]) -> Snapshot:
        moved = any(_status(path) != self._footage.get(path) for path in footage)
        if self._snapshot is None or moved or _watched() != self._seen:
            return self._look()
        return self._snapshot

    def _look(self) -> Snapshot:
        seen, params = _watched(), read_params()
        inventory = inspect_data(params)
        paths = {Path(problem.file) for problem in inventory.problems}
        paths |= {part for video in inventory.videos for part in video.recording.parts}
        paths |= {workspace.VIDEOS, *(folder for path in paths for folder in path.parents)}
        self._footage = {p: _status(p) for p in paths if p.is_relative_to(workspace.VIDEOS)}
        self._seen, self._reviews = seen, {}
        here = str(Path.cwd())
        videos = {digest([here, v.name, repr(v.facts.duration)]): v for v in inventory.videos}
        runs = _runs(inventory.videos)
        self._snapshot = Snapshot(params, inventory, videos, runs, _no_guesses(params, inventory))
        return self._snapshot


def last_run() -> list[Labelled]:
    with suppress(FileNotFoundError, ValidationError):
        return LABELLED.read()
    return []


def last_estimate() -> Estimate | None:
    with suppress(FileNotFoundError, ValidationError):
        return ESTIMATE.read()
    return None


def stages_in(file: str) -> dict[str, Any]:
    """Of `dvc.yaml` or `dvc.lock`. There are none if it cannot be read, which DVC will explain."""
    with suppress(OSError, YAMLError, LookupError, TypeError):
        return dict(YAML(typ="safe").load(Path(file))["stages"])
    return {}


def _runs(videos: Iterable[Video]) -> dict[str, Labelled]:
    """Only the videos of the last run are hashed, and the run has left their hashes behind."""
    last, runs = {each.entry.name: each for each in last_run()}, {}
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
    with suppress(LookupError):
        stages = stages_in("dvc.lock")
        taught = stages["teacher"]["params"][workspace.PARAMS.name]["phases"]
        written = stages["frames"]["params"][workspace.PARAMS.name]["video"]["fps"]
        fps = settled_rate() if written == AUTO else written
        if list(map(str, taught)) == params.phases and fps == params.video.fps:
            return ""
    return "The model was made with other settings. Update the archive for its guesses."


def _watched() -> dict[Path, _Status]:
    """Reviews are left out: they change with each edit, and are read when they are needed."""
    paths = [workspace.PARAMS, workspace.LISTING, RATE.path, LABELLED.path]
    for parent, folders, files in os.walk(workspace.ANNOTATIONS):
        folders[:] = [name for name in folders if name[0] != "."]
        paths += [Path(parent, n) for n in files if n[0] != "." and not n.endswith(SUFFIX)]
    return {path: _status(path) for path in paths}


def _status(path: Path) -> _Status:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
