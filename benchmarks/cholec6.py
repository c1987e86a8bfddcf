"""The six Cholec80 operations of $SURGPHASE_REAL_DATA, and their features on the fixed splits."""

import contextlib
import os
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import torch

from surgphase.cache.pictures import cached_frames
from surgphase.config.params import make_params
from surgphase.labels.collect import collect_annotations
from surgphase.models.backbone.cnn import Embedder
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.training.cnn import Footage, fine_tune
from surgphase.video.decode.reader import probe
from surgphase.video.discovery import find_recordings

PARAMS = make_params(video={"fps": 0.25})
# Features take long to make, so they are kept here. Delete it after changing the CNN.
KEPT = Path(os.environ.get("SURGPHASE_BENCHMARK_CACHE", "work/benchmarks")).resolve()


def splits(size):
    """(labelled, not labelled) for every run of `size` neighbours, wrapping round."""
    runs = [[(first + i) % 6 for i in range(6)] for first in range(6)]
    return [(tuple(sorted(run[:size])), tuple(sorted(run[size:]))) for run in runs]


@cache
def operations():
    """Each operation's sampled pictures, and the label of each sample."""
    root = Path(os.environ["SURGPHASE_REAL_DATA"]).resolve() / "cholec6"
    recordings, _ = find_recordings(root / "videos")
    facts = {each.name: probe(each, PARAMS.video) for each in recordings}
    timelines = collect_annotations(root / "labels", facts, PARAMS.phases, PARAMS.labels).timelines
    KEPT.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(KEPT):
        frames = [list(cached_frames(each.name, each, PARAMS.video)) for each in recordings]
    labels = [
        timelines[each.name].indices_at(np.arange(len(jpegs)) / PARAMS.video.fps, PARAMS.phases)
        for each, jpegs in zip(recordings, frames, strict=True)
    ]
    return frames, labels


@cache
def features(size, tuned=True):
    """By the videos that a CNN was fine-tuned on, its features of all six.

    With three labelled videos, the CNNs of the cross-validation folds are there too.
    """
    path = KEPT / f"features-{size if tuned else 'untuned'}.npz"
    groups = [labelled for labelled, _ in splits(size)]
    if size == 3:
        groups += sorted({pair for group in groups for pair in combinations(group, 2)})
    if not path.exists():
        frames, labels = operations()
        videos = [Footage(jpegs.__getitem__, y) for jpegs, y in zip(frames, labels, strict=True)]
        cnn = pretrained_cnn(PARAMS.pretrain, PARAMS.video.size)
        if tuned:
            phases = len(PARAMS.phases)
            cnn = fine_tune(cnn, videos, groups, [], phases, PARAMS.pretrain, PARAMS.seed)
        else:
            cnn = replace(cnn, tuned=[{}])
        embedder = Embedder(cnn)
        np.savez(path, *(np.stack(embedder(jpegs)) for jpegs in frames))
    videos = [torch.from_numpy(each) for each in np.load(path).values()]
    return {group: [video[top * tuned] for video in videos] for top, group in enumerate(groups)}
