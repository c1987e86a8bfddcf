"""The annotated sets of $SURGPHASE_REAL_DATA, their splits, and a teacher trained on one."""

import contextlib
import io
import os
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import f1_score

from surgphase.cache.pictures import cached_frames
from surgphase.config.params import make_params
from surgphase.core.timeline import Segment, Timeline
from surgphase.models.backbone.cnn import Embedder
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.training.examples import Example
from surgphase.training.teacher import learn_from_pool, train_teacher
from surgphase.video.discovery import find_recordings

# Features take long to make, so they are kept here. Delete it after changing the CNN.
KEPT = Path(os.environ.get("SURGPHASE_BENCHMARK_CACHE", "work/benchmarks")).resolve()
CHOLEC = make_params(video={"fps": 0.25})
KNOTS = make_params(video={"fps": 2}, phases=["G1", "G11", "G12", "G13", "G14", "G15"])


class Set(NamedTuple):
    folders: tuple[str, ...]  # The first is scored. The others are only in the pool.
    labels: str
    sizes: tuple[int, ...]
    params: object


SETS = {
    "official": Set(("cholec6", "cholec5-sparse"), "labels", (1, 2, 3), CHOLEC),
    "surgeons": Set(("cholec6", "cholec5-sparse"), "surgeon2", (1, 2, 3), CHOLEC),
    "knots": Set(("knot-tying",), "labels", (1, 2, 4), KNOTS),
}


def root():
    return Path(os.environ["SURGPHASE_REAL_DATA"]).resolve()


@cache
def pictures(folder):
    """Each video's samples as JPEGs, by name."""
    video = (KNOTS if folder == "knot-tying" else CHOLEC).video
    recordings, _ = find_recordings(root() / folder / "videos")
    KEPT.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(KEPT):
        return {each.name: list(cached_frames(each.name, each, video)) for each in recordings}


@cache
def features(folder):
    """The default CNN's, by name."""
    if not (path := KEPT / f"{folder}.npz").exists():
        embedder = Embedder(pretrained_cnn(CHOLEC.pretrain, CHOLEC.video.size))
        np.savez(path, **{name: embedder(jpegs) for name, jpegs in pictures(folder).items()})
    return {name: torch.from_numpy(rows) for name, rows in np.load(path).items()}


@cache
def videos(name):
    return {video: x for folder in SETS[name].folders for video, x in features(folder).items()}


@cache
def timelines(name):
    folder = root() / SETS[name].folders[0] / SETS[name].labels
    return {
        path.stem: Timeline(tuple(Segment(*row) for row in pd.read_csv(path).to_numpy()))
        for path in sorted(folder.glob("*.csv"))
    }


@cache
def truth(name):
    """Each sample's phase, or -1."""
    params = SETS[name].params
    return {
        video: each.indices_at(
            np.arange(len(videos(name)[video])) / params.video.fps, params.phases
        )
        for video, each in timelines(name).items()
    }


def splits(name, size):
    """(annotated, scored). Knots are scored on the trials of the other surgeons."""
    names = list(truth(name))
    if name != "knots":
        return [(each, [v for v in names if v not in each]) for each in combinations(names, size)]
    first = {video[0]: video for video in reversed(names)}
    surgeons = sorted(first)
    offsets = {1: [0], 2: [0, 2], 4: [0, 2, 4, 7]}[size]
    chosen = [[surgeons[(i + k) % len(surgeons)] for k in offsets] for i in range(len(surgeons))]
    return [(tuple(map(first.get, s)), [v for v in names if v[0] not in s]) for s in chosen]


def example(name, video, labels=None, manual=True):
    x = videos(name)[video]
    if labels is None:
        return Example(lambda: x, torch.full((len(x),), -1), manual=False)
    return Example(lambda: x, torch.as_tensor(labels), manual)


def trained(name, labels, pool=None, **settings):
    """A teacher, and what each video added to it. By default every other video is in the pool.

    `labels` are by video, and `settings` are those of `teacher`.
    """
    params = SETS[name].params
    pool = [video for video in videos(name) if video not in labels] if pool is None else pool
    annotated = [example(name, video, each) for video, each in labels.items()]
    chosen = params.teacher.model_copy(update=settings)
    with contextlib.redirect_stderr(io.StringIO()):
        teacher = train_teacher(annotated, [], len(params.phases), chosen, params.seed)
    unlabelled = [example(name, video) for video in pool]
    added = learn_from_pool(teacher, annotated, unlabelled, params.self_train.rounds)
    own = zip([*labels, *pool], added, strict=True)
    return teacher, {video: each for video, each in own if each is not None}


def scores(name, true, predicted):
    """Accuracy and macro F1 in percent. Annotated time that gets no phase is wrong."""
    true, predicted = true[true >= 0], predicted[true >= 0]
    phases = sorted({*true, *predicted} - {len(SETS[name].params.phases)})
    f1 = f1_score(true, predicted, labels=phases, average="macro")
    return 100 * (true == predicted).mean(), 100 * f1
