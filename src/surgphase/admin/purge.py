"""Removing what the workspace and DVC keep of deleted videos. When in doubt, none is deleted."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from jinja2.utils import htmlsafe_json_dumps

from surgphase.admin.recovery import idle_repository
from surgphase.archive.identity import forget_all_but, joined_id, part_ids
from surgphase.archive.inventory import read_register, take_inventory, write_register
from surgphase.archive.safekeeping import is_snapshot
from surgphase.cache import store as cache
from surgphase.cache.features import features_in
from surgphase.clips.pseudonyms import forget_pseudonyms
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.files import atomic, remove_all_but
from surgphase.core.tables import FileError, find_header, read_rows
from surgphase.errors import UserError
from surgphase.labels.matching import Videos
from surgphase.pipeline.manifests import COLUMNS, UNSEEN
from surgphase.pipeline.publishing import withdraw
from surgphase.review import folder as review
from surgphase.video.discovery import find_recordings
from surgphase.video.recording import VideoError


@dataclass(frozen=True)
class Deleted:
    videos: dict[str, str]  # The last name of each by content id, or else that id
    names: set[str]  # All that they have had, but for those that another video has had too
    kept: set[str]  # All that the other videos have had
    present: list[tuple[Path, ...]]  # The files and operations that are still there

    @cached_property
    def index(self) -> Videos:
        return Videos(self.names | self.kept)


def deleted_videos(params: Params, cached: Iterable[str]) -> Deleted:
    """Among all that the archive has held, and the content ids in `cached`.

    A video is not deleted while its bytes lie anywhere in the archive, usable or not, nor while a
    file that cannot be used lies in its place.
    """
    found, usable = take_inventory(params)
    recordings, refused = find_recordings(workspace.VIDEOS)
    files = [each.parts[0] for each in recordings] + [Path(each.file) for each in refused]
    if not files:
        raise UserError(
            f"{workspace.VIDEOS} holds no video, so nothing is purged. If it is a share, mount it."
        )
    ids = part_ids(files)
    for each in ids.values():
        if isinstance(each, VideoError):
            raise UserError(f"{each} It may be a video that was moved, so nothing is purged.")
    content = {each for each in ids.values() if isinstance(each, str)}
    used = {part for video in found.videos for part in video.recording.parts}
    # A copy is set aside too, but it has been read, and is no damaged form of what lay there.
    readable = {ids.get(part) for part in used}
    unusable = {path for path in files if ids[path] not in readable}

    register, gone = read_register(), {}
    for video, record in register.items():
        places = zip(record.part_ids, record.parts, strict=True)
        if not all(part in content or path in unusable for part, path in places):
            gone[video] = record.names[-1]
    known = {*register, *usable.values(), *(joined_id([each]) for each in content)}
    gone |= {video: video for video in cached if video not in known}

    names = {name for video in gone.keys() & register for name in register[video].names}
    kept = {name for video in register.keys() - gone for name in register[video].names}
    present = [*((path,) for path in files), *(video.recording.parts for video in found.videos)]
    return Deleted(gone, names - kept, kept, present)


def purge(params: Params, *, dry_run: bool = False) -> list[str]:
    """Returns the deleted videos' names. If it is interrupted, running it again finishes it."""
    with idle_repository() as repo:
        cached = [each.name for each in cache.VIDEOS.glob("[!.]*")]
        deleted = deleted_videos(params, [*cached, *review.copied_videos()])
        if not dry_run:  # The memo also names files that were never usable.
            weights = [[params.pretrain.weights]] if params.pretrain.weights else []
            forget_all_but([*deleted.present, *weights])
        if dry_run or not deleted.videos:
            return sorted(deleted.videos.values())
        _purge_outputs(deleted)
        _purge_teacher(deleted)
        _purge_report(deleted)
        forget_pseudonyms(deleted.videos)
        workspace.UPDATE_LOG.unlink(missing_ok=True)
        workspace.UPDATE_STATUS.unlink(missing_ok=True)
        review.purge(deleted.videos)
        _purge_objects(Path(repo.cache.local.path), deleted)
        site = Path(repo.site_cache_dir).resolve()
        repo.close()
        # It lists the path of every file that DVC has hashed, and only saves hashing them again.
        for folder in (site, workspace.SITE_CACHE):
            shutil.rmtree(folder, ignore_errors=True)
        for video in deleted.videos:
            if (cache.VIDEOS / video).exists():
                shutil.rmtree(cache.VIDEOS / video)
        write_register({v: each for v, each in read_register().items() if v not in deleted.videos})
    return sorted(deleted.videos.values())


def _purge_outputs(deleted: Deleted) -> None:
    """What a run would drop too, had there been one since."""
    named = {features_in(workspace.FEATURES, name) for name in deleted.names}
    features = set(workspace.FEATURES.parent.rglob("*.parquet"))
    own = {_file(p) for video in deleted.videos for p in (cache.VIDEOS / video).glob("*.parquet")}
    for path in features:
        if path in named or path.stem in deleted.videos or _file(path) in own:
            path.unlink()
    if workspace.FEATURES.exists():
        remove_all_but(workspace.FEATURES, features)
    withdraw(workspace.LABELS, {f"{name}.csv" for name in deleted.names})
    models = [folder.name for folder in workspace.PREDICTIONS.glob("*")]
    withdraw(workspace.PREDICTIONS, {f"{m}/{name}.csv" for m in models for name in deleted.names})
    scores = (p for p in workspace.SCORES.glob("*/by_video.csv") if _lists(p, deleted))
    withdraw(workspace.SCORES, {path.relative_to(workspace.SCORES).as_posix() for path in scores})


def _purge_teacher(deleted: Deleted) -> None:
    """What it keeps of each video. It goes on working until the next run trains it again."""
    if workspace.CONTRIBUTIONS.exists():
        shares = safetensors.numpy.load(workspace.CONTRIBUTIONS.read_bytes())
        if shares.keys() & deleted.videos:
            kept = {video: each for video, each in shares.items() if video not in deleted.videos}
            with atomic(workspace.CONTRIBUTIONS) as partial:
                partial.write_bytes(safetensors.numpy.save(kept))
    if UNSEEN.path.exists() and (unseen := UNSEEN.read()).keys() & deleted.videos:
        UNSEEN.write({video: each for video, each in unseen.items() if video not in deleted.videos})


def _purge_report(deleted: Deleted) -> None:
    """Each table or page that holds one of them. The next run writes it again."""
    for path in [*workspace.OUTPUTS.glob("*.*"), *workspace.RESULTS.glob("*.*")]:
        if path.is_file() and _names_one(path, deleted):
            withdraw(workspace.OUTPUTS / path.name)
    if workspace.INTERIM_REPORT.exists() and _names_one(workspace.INTERIM_REPORT, deleted):
        workspace.INTERIM_REPORT.unlink()
    if COLUMNS.path.exists():
        COLUMNS.write({k: v for k, v in COLUMNS.read().items() if k not in deleted.names})


def _names_one(path: Path, deleted: Deleted) -> bool:
    """Whether it is the report or a table of videos, whatever its name, and holds one of them."""
    with path.open("rb") as file:
        start = file.read(32).lower()
    if start.startswith(b"<!doctype html"):
        page = path.read_bytes()
        quoted = (htmlsafe_json_dumps(name, ensure_ascii=False) for name in deleted.names)
        return any(f'"name":{name}'.encode() in page for name in quoted)
    if start.startswith(b"par1"):
        with suppress(pa.ArrowInvalid):
            names = pq.read_table(path, columns=["video"])["video"]
            return bool(deleted.names.intersection(names.to_pylist()))
    tables = (b"video,start,", b"video,split,start,", b"video,reason")
    return start.removeprefix(b"\xef\xbb\xbf").startswith(tables) and _lists(path, deleted)


def _lists(table: Path, deleted: Deleted) -> bool:
    """Whether its first column names one of them."""
    try:
        return any(row.cells[0] in deleted.names for row in read_rows(table)[1:])
    except FileError:
        return False


def _file(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _purge_objects(store: Path, deleted: Deleted) -> None:
    """DVC stores each file under its hash, and each version of a folder as a list of them."""
    listings, theirs, others = [], set(), set()
    judged: dict[tuple[str, str], bool] = {}
    for listing in store.glob("*/*.dir"):
        entries = dict(_entries(listing))
        is_about = _annotates if is_snapshot(entries) else _is_about
        # Earlier releases let `dvc commit` copy this folder here. Nothing reads that copy.
        stray = workspace.CONTRIBUTIONS.name in entries
        for name, md5 in entries.items():
            stored = store / md5[:2] / md5[2:]
            if (name, md5) not in judged:
                judged[name, md5] = is_about(name, stored, deleted)
            if stray or judged[name, md5]:
                theirs.add(stored)
                listings.append(listing)
            else:
                others.add(stored)  # Two videos can have the very same labels.
    lone = set(store.glob("*/*")) - others - theirs
    theirs |= {path for path in lone if _names_one(path, deleted)}
    for path in [*(theirs - others), *listings]:
        path.unlink(missing_ok=True)


def _entries(listing: Path) -> Iterator[tuple[str, str]]:
    return ((each["relpath"], each["md5"]) for each in json.loads(listing.read_bytes()))


def _annotates(name: str, stored: Path, deleted: Deleted) -> bool:
    """Whether a file of a snapshot is named after one of them, or lists one under `video`."""
    written = {name.removeprefix(f"{workspace.ANNOTATIONS.as_posix()}/").rpartition(".")[0]}
    with suppress(FileError):
        if table := find_header(read_rows(stored), "video"):
            written |= {row.cell(table.column("video")) for row in table.rows}
    return any(deleted.names.intersection(deleted.index.named_by(each)) for each in written)


def _is_about(name: str, stored: Path, deleted: Deleted) -> bool:
    """A listing does not say which folder it is of, so its files' headers have to."""
    if name == workspace.REPORT.name:
        return not stored.exists() or _names_one(stored, deleted)
    stem, _, suffix = name.rpartition(".")
    below = stem.partition("/")[2]
    if suffix == "parquet":
        return stem in deleted.names or stem in deleted.videos or below in deleted.videos
    scores = below == "by_video"
    if suffix != "csv" or not (scores or stem in deleted.names or below in deleted.names):
        return False
    if not stored.exists():  # It was never fetched, or an interrupted purge has removed it.
        return True
    try:
        rows = read_rows(stored)
    except FileError:
        return False
    if find_header(rows, "start", "end", "phase", "source"):
        return stem in deleted.names
    if find_header(rows, "start", "end", "phase"):
        return below in deleted.names
    return scores and _lists(stored, deleted)
