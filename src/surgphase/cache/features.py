"""A video's features, computed once for each CNN.

On disk they are Parquet, with the columns `time`, `f0`, `f1` and so on.
"""

import filecmp
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from surgphase.archive.operations import Operation
from surgphase.cache import store
from surgphase.cache.executor import executor
from surgphase.cache.pictures import pictures
from surgphase.config.sections import ClusterSettings, VideoSettings
from surgphase.core import workspace
from surgphase.core.files import atomic, remove_all_but, scratch
from surgphase.core.hashing import digest
from surgphase.core.progress import progress
from surgphase.models.backbone.cnn import CNN, Embedder
from surgphase.video.recording import VideoError

# Raise it when the same pictures, weights and precision give other features: every archive is then
# embedded again. tests/cache/test_versions.py holds the known features.
VERSION = 1
_NAME = "features.parquet"


def embed(
    cnn: CNN,
    operations: Sequence[Operation],
    video: VideoSettings,
    cluster: ClusterSettings | None = None,
    skip: Callable[[VideoError], None] | None = None,
) -> dict[str, Path]:
    """By content id, the features in the cache.

    A video that cannot be decoded raises, unless there is a `skip` to tell of it.
    """
    remote = bool(cluster and cluster.address)
    find = _in_any_precision if remote else feature_path
    paths = {each.id: find(cnn, each) for each in operations}
    missing = [each for each in operations if not paths[each.id].exists()]
    outcomes: list[Path | VideoError] = []
    if missing and remote:
        with executor(cluster) as pool, scratch(workspace.CACHE) as weights:
            cnn.write(weights)
            done = pool.map(partial(_embed_on_worker, weights, video), missing)
            outcomes = list(progress(done, "Features of videos", len(missing)))
    elif missing:
        embedder = Embedder(cnn)
        for number, each in enumerate(missing, 1):
            title = f"Features of video {number} of {len(missing)}"
            outcomes.append(_embed(cnn, embedder, video, each, title))
    for each, outcome in zip(missing, outcomes, strict=True):
        if not isinstance(outcome, VideoError):
            paths[each.id] = outcome
        elif skip:
            skip(outcome)
            del paths[each.id]
        else:
            raise outcome
    return paths


def feature_path(cnn: CNN, operation: Operation) -> Path:
    """Where the features belong, if they are computed in this machine's precision."""
    shared, *own = operation.pictures.split(" ")
    name = "-".join([digest([cnn.architecture.arithmetic])[:8], *own, _NAME])
    return store.entry(operation.id, name, [shared, cnn.key, str(VERSION)])


def _in_any_precision(cnn: CNN, operation: Operation) -> Path:
    """On a cluster any worker may take the job, so what any machine has made will do."""
    if (path := feature_path(cnn, operation)).exists():
        return path
    ending = path.name.split("-")[2:]
    return min((p for p in store.alike(path) if p.name.split("-")[2:] == ending), default=path)


def _embed(
    cnn: CNN,
    embedder: Embedder,
    video: VideoSettings,
    operation: Operation,
    title: str | None = None,
) -> Path | VideoError:
    path = feature_path(cnn, operation)
    if not path.exists():  # A lost worker's jobs are run again.
        try:
            frames = pictures(operation, video)
        except VideoError as error:
            return error
        jpegs = progress(frames, title, len(frames)) if title else frames
        write_features(path, embedder(jpegs), video.fps)
    return path


def _embed_on_worker(
    weights: Path, video: VideoSettings, operation: Operation
) -> Path | VideoError:
    return _embed(*_embedder(weights), video, operation)


@lru_cache(maxsize=1)
def _embedder(weights: Path) -> tuple[CNN, Embedder]:
    """A scratch file's name is never used twice."""
    cnn = CNN.read(weights)
    return cnn, Embedder(cnn)


def write_features(path: Path, features: Tensor, fps: float) -> None:
    columns = {f"f{i}": column for i, column in enumerate(features.T.contiguous().numpy())}
    key = digest([features.numpy().tobytes(), repr(fps)])
    table = pa.table({"time": np.arange(len(features)) / fps} | columns, metadata={"key": key})
    with atomic(path) as temporary:
        pq.write_table(table, temporary, use_dictionary=False, write_statistics=False)


def read_features(path: Path) -> Tensor:
    """[samples, features]."""
    # A cluster's worker outlives a run, and may meet the same path with other features.
    status = path.stat()
    return _read(path.absolute(), status.st_ino, status.st_mtime_ns)


@lru_cache(maxsize=8)
def _read(path: Path, *_version: int) -> Tensor:
    columns = pq.ParquetFile(path).read(use_threads=False).columns[1:]
    return torch.from_numpy(np.stack([column.to_numpy() for column in columns], 1))


def features_key(path: Path) -> str:
    """A hash of the file's values, without reading them."""
    key: bytes = pq.read_metadata(path).metadata[b"key"]
    return key.decode()


def link_features(folder: Path, sources: Mapping[str, Path]) -> None:
    """Make `folder` hold these entries, by name, at no cost in disk space where links exist.

    Those that it has already are left untouched, so that DVC does not hash them again.
    """
    folder.mkdir(parents=True, exist_ok=True)
    targets = {features_in(folder, name): source for name, source in sources.items()}
    remove_all_but(folder, targets)
    for target, source in targets.items():
        if not (target.exists() and _same(target, source)):
            with atomic(target) as partial:
                try:
                    os.link(source, partial)
                except OSError:
                    shutil.copyfile(source, partial)


def features_in(folder: Path, name: str) -> Path:
    return folder / f"{name}.parquet"


def _same(target: Path, source: Path) -> bool:
    """Whether `target` is a link to `source`, or else a copy with the same bytes."""
    return target.samefile(source) or filecmp.cmp(target, source, shallow=False)
