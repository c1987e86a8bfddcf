"""The annotated sets of $SURGPHASE_REAL_DATA, their splits, and a teacher trained on one."""

import argparse
import contextlib
import io
import os
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import f1_score

from surgphase.cache.pictures import cached_frames
from surgphase.config.params import make_params
from surgphase.core.timeline import Segment, Timeline
from surgphase.models.backbone.cnn import Embedder
from surgphase.models.backbone.pretrained import INT8_PICTURES, checked_int8, pretrained_cnn
from surgphase.models.teacher import Teacher
from surgphase.training.examples import Example
from surgphase.training.teacher import self_train, train_teacher
from surgphase.video.discovery import find_recordings

# Features take long to make, so they are kept here. Delete it after changing the CNN.
KEPT = Path(os.environ.get("SURGPHASE_BENCHMARK_CACHE", "work/benchmarks")).resolve()
CHOLEC = make_params(video={"fps": 0.25})
KNOTS = make_params(video={"fps": 2}, phases=["G1", "G11", "G12", "G13", "G14", "G15"])


class Set(NamedTuple):
    folder: str
    labels: str
    sizes: tuple[int, ...]
    params: object


SETS = {
    "official": Set("cholec6", "labels", (1, 2, 3), CHOLEC),
    "surgeons": Set("cholec6", "surgeon2", (1, 2, 3), CHOLEC),
    "knots": Set("knot-tying", "labels", (1, 2, 4), KNOTS),
    "sparse": Set("cholec5-sparse", "labels", (), CHOLEC),
    "tools": Set("", "", (1, 3, 10, 40), CHOLEC),
}
FILMED = {name: SETS[name] for name in ("official", "surgeons", "knots")}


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
    """The default CNN's, by name. As in a workspace, it keeps 8 bits only if they bear them."""
    if not (path := KEPT / f"{folder}.npz").exists():
        every = [jpeg for jpegs in pictures(folder).values() for jpeg in jpegs]
        cnn = pretrained_cnn(CHOLEC.pretrain, CHOLEC.video.size)
        embedder = Embedder(checked_int8(cnn, every[:: len(every) // INT8_PICTURES]))
        np.savez(path, **{name: embedder(jpegs) for name, jpegs in pictures(folder).items()})
    return {name: torch.from_numpy(rows) for name, rows in np.load(path).items()}


@cache
def videos(name):
    return tool_features() if name == "tools" else features(SETS[name].folder)


def tool_features():
    """Synthetic: the instruments in view times a fixed matrix, noise, and each video's offset."""
    random, found = np.random.default_rng(0), {}
    table = pd.read_csv(root() / "cholec80-tools.csv")
    table["tool"], names = pd.factorize(table["tool"], sort=True)
    mixing = random.normal(size=(len(names), 64))
    for video, timeline in timelines("tools").items():
        times = np.arange(0, timeline.segments[-1].end, 1 / CHOLEC.video.fps)
        shown = np.zeros((len(times), len(names)))
        for row in table[table["video"] == video].itertuples():
            shown[(row.start <= times) & (times < row.end), row.tool] = 1
        noise = random.normal(size=(len(times), 64)) + 0.5 * random.normal(size=64)
        found[video] = torch.tensor(shown @ mixing + noise, dtype=torch.float32)
    return found


@cache
def timelines(name):
    if name == "tools":
        tables = pd.read_csv(root() / "cholec80-phases.csv").groupby("video")
    else:
        paths = sorted((root() / SETS[name].folder / SETS[name].labels).glob("*.csv"))
        tables = [(path.stem, pd.read_csv(path)) for path in paths]
    return {
        video: Timeline(tuple(Segment(*row) for row in rows[["start", "end", "phase"]].to_numpy()))
        for video, rows in tables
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
    if name == "tools":
        return [(tuple(names[:size]), names[40:])]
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


class Trained(NamedTuple):
    teacher: Teacher
    shares: dict  # Of the prototypes, by the video that they were learnt from

    def label(self, name, video, known=None):
        observed = self.teacher.observe(videos(name)[video])
        return self.teacher.decode(observed, known, self.shares.get(video, 0.0))

    def scores(self, name, video):
        return scores(name, truth(name)[video], self.label(name, video).phases)


def labels_of(name, annotated):
    return {video: truth(name)[video] for video in annotated}


def trained(name, labels, pool=None, base=None, hyperparameters=None, **settings):
    """As the stages `teacher` and `self_train` do it, from `labels` by video.

    By default the other videos, up to the fortieth, are the pool. `settings` are `teacher`'s.
    """
    params = SETS[name].params
    pool = [v for v in list(videos(name))[:40] if v not in labels] if pool is None else pool
    annotated = {video: example(name, video, each) for video, each in labels.items()}
    every = annotated | {video: example(name, video) for video in pool}
    chosen, phases = params.teacher.model_copy(update=settings), len(params.phases)
    changed = partial(Teacher, **hyperparameters or {})
    with (
        contextlib.redirect_stderr(io.StringIO()),
        patch("surgphase.training.teacher.Teacher", changed),
    ):
        teacher = train_teacher([*annotated.values()], [], phases, chosen, params.seed, base=base)
        shares = self_train(teacher, every, [], params.self_train.rounds, chosen, params.seed)
    return Trained(teacher, shares)


def scores(name, true, predicted):
    """Accuracy and macro F1 in percent. Annotated time that gets no phase is wrong."""
    true, predicted = true[true >= 0], predicted[true >= 0]
    phases = sorted({*true, *predicted} - {len(SETS[name].params.phases)})
    f1 = f1_score(true, predicted, labels=phases, average="macro")
    return 100 * (true == predicted).mean(), 100 * f1


def cell(found):
    accuracy, f1 = np.array(list(found)).T
    worst = f"{accuracy.min():.0f}; {(accuracy < 60).mean():.0%}"
    return f"{accuracy.mean():.1f} / {f1.mean():.1f} ({worst})"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def run_parts(description, *functions):
    """Those that the command line names, or all."""
    parts = {each.__name__: each for each in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    chosen = [parts[name] for name in parser.parse_args().parts]
    if not os.environ.get("SURGPHASE_REAL_DATA"):
        parser.exit(1, "Set SURGPHASE_REAL_DATA to the folder with the real operations.\n")
    for part in chosen:
        print(f"\n{part.__name__}: {part.__doc__}")
        part()
