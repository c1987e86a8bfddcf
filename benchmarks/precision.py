"""The teacher's labels from the fast arithmetic, beside those from plain float32.

Needs $SURGPHASE_REAL_DATA. It uses the fixed splits of six Cholec80 operations and the backbone
without fine-tuning, so that the arithmetic is the only difference.
"""

import contextlib
import io
import os
import subprocess
import sys
from dataclasses import replace

import baselines
import cholec6
import numpy as np
import torch
from sklearn.metrics import f1_score

from surgphase.models.backbone.cnn import Embedder
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.training.examples import Example
from surgphase.training.teacher import train_teacher

PARAMS = cholec6.PARAMS
ARITHMETIC = {"float32": {}, "default": {}, "AVX2": baselines.AVX2}


def embed(name):
    videos = cholec6.operations()[0]
    if name == "float32":
        network = baselines.backbone(PARAMS)
        made = [baselines.features(network, list(map(io.BytesIO, each)), 8) for each in videos]
    else:
        embedder = Embedder(replace(pretrained_cnn(PARAMS.pretrain, PARAMS.video.size), tuned=[{}]))
        made = [embedder(each)[0] for each in videos]
    np.savez(cholec6.KEPT / f"precision-{name}.npz", *made)


def features(name):
    if not (path := cholec6.KEPT / f"precision-{name}.npz").exists():
        subprocess.run(
            [sys.executable, __file__, name], env=os.environ | ARITHMETIC[name], check=True
        )
    return [torch.from_numpy(each) for each in np.load(path).values()]


def labels(trained_on, run_on, size):
    for labelled, others in cholec6.splits(size):
        truth = cholec6.operations()[1]
        examples = [Example(trained_on[v].clone, torch.from_numpy(truth[v])) for v in labelled]
        model = train_teacher(examples, [], len(PARAMS.phases), PARAMS.teacher, 0)
        yield from ((video, model.label(run_on[video]).phases) for video in others)


def scores(video, phases):
    truth = cholec6.operations()[1][video]
    return 100 * np.mean(truth == phases), 100 * f1_score(truth, phases, average="macro")


def main():
    made = {name: features(name) for name in ARITHMETIC}
    pairs = [(name, name) for name in made] + [("float32", "default"), ("default", "AVX2")]
    print("| labelled | trained in | run in | accuracy / macro F1 | agrees with float32 |")
    for size in (1, 3, 5):
        with contextlib.redirect_stderr(io.StringIO()):
            results = {(a, b): list(labels(made[a], made[b], size)) for a, b in pairs}
        joined = {pair: np.concatenate([p for _, p in each]) for pair, each in results.items()}
        for pair, each in results.items():
            accuracy, f1 = np.mean([scores(*one) for one in each], 0)
            same = np.mean(joined[pair] == joined["float32", "float32"])
            print(f"| {size} | {' | '.join(pair)} | {accuracy:.1f} / {f1:.1f} | {same:.1%} |")


if __name__ == "__main__":
    if "SURGPHASE_REAL_DATA" not in os.environ:
        print("Skipped: SURGPHASE_REAL_DATA is not set.")
    elif sys.argv[1:]:
        embed(sys.argv[1])
    else:
        main()
