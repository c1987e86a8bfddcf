"""What a training stage leaves besides its weights: checkpoints, and learning curves."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import torch
from ruamel.yaml import YAML

from surgphase.cache.features import features_key
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.hashing import digest
from surgphase.core.manifest import Manifest
from surgphase.core.workspace import WORK
from surgphase.models.backbone.kernels import arithmetic
from surgphase.training.checkpoints import checkpoints
from surgphase.training.optimiser import Curve, recording


@contextmanager
def resumable(stage: str, params: Params) -> Iterator[None]:
    """Let training go on from a killed run, if all that `dvc.yaml` lists for it is as it was."""
    home = workspace.CHECKPOINTS / stage
    folder = home / digest(_inputs(stage, params))
    for other in home.glob("*"):
        if other != folder:
            shutil.rmtree(other)
    with checkpoints(folder, params.checkpoint_seconds):
        yield
    shutil.rmtree(home, ignore_errors=True)


def _inputs(stage: str, params: Params) -> Iterator[str]:
    yield f"{torch.__version__} {arithmetic()}"
    listed = YAML(typ="safe").load(Path("dvc.yaml"))["stages"][stage]
    for key in listed["params"]:
        yield repr(reduce(getattr, key.split("."), params))
    for dependency in map(Path, listed["deps"]):
        for path in [dependency, *sorted(dependency.rglob("[!.]*"))]:
            if path.is_file():
                yield path.as_posix()
                yield _content(path)


def _content(path: Path) -> str:
    if path.suffix == ".parquet":
        return features_key(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def curves_kept(stage: str, *names: str) -> Iterator[None]:
    """Keep the curves of the block's first loops, by these names. Later ones are the folds'."""
    with recording() as curves:
        yield
    _manifest(stage).write(dict(zip(names, curves, strict=False)))


def read_curves() -> dict[str, Curve]:
    manifests = map(_manifest, ["pretrain", "teacher", "student", "refine"])
    return {k: v for each in manifests if each.path.exists() for k, v in each.read().items()}


def _manifest(stage: str) -> Manifest[dict[str, Curve]]:
    return Manifest(WORK / stage / "curves.json", dict[str, Curve])
