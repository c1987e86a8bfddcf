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
from surgphase.models.backbone.kernels import arithmetic
from surgphase.pipeline.manifests import curves_of
from surgphase.training import Curve
from surgphase.training.checkpoints import Checkpoints, Journal


@contextmanager
def resumable(stage: str, params: Params) -> Iterator[Journal]:
    """The stage's journal. It resumes a killed run, if all that `dvc.yaml` lists is as it was.

    The report gets the curves of the loops named directly in it, and not of those below them.
    """
    home = workspace.CHECKPOINTS / stage
    folder = home / digest(_inputs(stage, params))
    for other in home.glob("*"):
        if other != folder:
            shutil.rmtree(other)
    curves: dict[str, Curve] = {}
    yield Journal(Checkpoints(folder, params.checkpoint_seconds), curves)
    curves_of(stage).write({name: curve for name, curve in curves.items() if "/" not in name})
    shutil.rmtree(home, ignore_errors=True)


def of_fold(journal: Journal, fold: int) -> Journal:
    """The teacher's loop for fold 0, and one below it for the others."""
    return journal / "teacher" / f"fold{fold}" if fold else journal / "teacher"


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
