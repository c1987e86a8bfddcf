"""The teacher's labels from the fast arithmetic, beside those from plain float32.

Needs $SURGPHASE_REAL_DATA. It uses the splits of six Cholec80 operations, with no pool.
"""

import io
import os
import subprocess
import sys
from unittest.mock import patch

import baselines
import numpy as np
import protocol
import torch

from surgphase.models.backbone.cnn import Embedder
from surgphase.models.backbone.pretrained import pretrained_cnn

PARAMS, SET = protocol.CHOLEC, "official"
ARITHMETIC = {"float32": {}, "default": {}, "AVX2": baselines.AVX2}


def embed(name):
    videos = protocol.pictures("cholec6")
    if name == "float32":
        network = baselines.backbone(PARAMS)
        made = [baselines.features(network, [*map(io.BytesIO, v)], 8) for v in videos.values()]
    else:
        embedder = Embedder(pretrained_cnn(PARAMS.pretrain, PARAMS.video.size))
        made = [embedder(each) for each in videos.values()]
    np.savez(protocol.KEPT / f"precision-{name}.npz", **dict(zip(videos, made, strict=True)))


def features(name):
    if not (path := protocol.KEPT / f"precision-{name}.npz").exists():
        subprocess.run(
            [sys.executable, __file__, name], env=os.environ | ARITHMETIC[name], check=True
        )
    return {video: torch.from_numpy(each) for video, each in np.load(path).items()}


def labels(trained_on, run_on, size):
    truth = protocol.truth(SET)
    for annotated, others in protocol.splits(SET, size):
        with patch.object(protocol, "videos", lambda _: trained_on):
            model = protocol.trained(SET, protocol.labels_of(SET, annotated), pool=[]).teacher
        yield from ((truth[video], model.label(run_on[video]).phases) for video in others)


def main():
    made = {name: features(name) for name in ARITHMETIC}
    pairs = [(name, name) for name in made] + [("float32", "default"), ("default", "AVX2")]
    print("| labelled | trained in | run in | accuracy / macro F1 | agrees with float32 |")
    for size in (1, 3):
        results = {(a, b): list(labels(made[a], made[b], size)) for a, b in pairs}
        joined = {pair: np.concatenate([p for _, p in each]) for pair, each in results.items()}
        for pair, each in results.items():
            accuracy, f1 = np.mean([protocol.scores(SET, *one) for one in each], 0)
            same = np.mean(joined[pair] == joined["float32", "float32"])
            print(f"| {size} | {' | '.join(pair)} | {accuracy:.1f} / {f1:.1f} | {same:.1%} |")


if __name__ == "__main__":
    if "SURGPHASE_REAL_DATA" not in os.environ:
        print("Skipped: SURGPHASE_REAL_DATA is not set.")
    elif sys.argv[1:]:
        embed(sys.argv[1])
    else:
        main()
