"""Features and fine-tuning beside eager float32, on real surgical pictures.

Needs $SURGPHASE_REAL_DATA. On a CPU it then runs again as on a processor that has only AVX2.
"""

import contextlib
import io
import os
import subprocess
import sys

import baselines
import numpy as np
import torch
from baselines import DEVICE
from footage import clips
from timing import race, report, seconds, verdict
from torch.utils.data import DataLoader, RandomSampler
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms import v2

from surgphase.config.params import make_params
from surgphase.models.backbone.cnn import Embedder
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.models.runtime import precision
from surgphase.training.cnn import LabelledPictures, fine_tune
from surgphase.video.decode.reader import sample
from surgphase.video.recording import Recording

STEPS = 8 if DEVICE.type == "cpu" else 100
PARAMS = make_params(video={"fps": 2}, pretrain={"steps": STEPS})
LIMITED = baselines.AVX2.items() <= os.environ.items()
TARGET = 1 if LIMITED else 3


def features(cnn, jpegs):
    network, embedder = baselines.backbone(PARAMS), Embedder(cnn)

    def theirs(batch_size, count=None):
        return baselines.features(network, list(map(io.BytesIO, jpegs[:count])), batch_size)

    best = baselines.best_batch_size(theirs)
    slow, fast = (t / len(jpegs) for t in race(lambda: theirs(best), lambda: embedder(jpegs), 3, 2))
    met = report(f"features of a picture (baseline in batches of {best})", slow, fast, TARGET)
    if precision() != torch.bfloat16 or DEVICE.type != "cpu":
        return met
    limit = operations(network) / bfloat16_rate()
    figure = f"  {limit / fast:.0%} of the bfloat16 limit, which is {limit * 1e3:.1f} ms"
    return verdict(figure, limit / fast >= 0.75, "75%") and met


def operations(network):
    """Those of the whole network for one picture, attention included."""
    math = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    with math, FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, PARAMS.video.size, PARAMS.video.size))
    return counter.get_total_flops()


def bfloat16_rate():
    """Operations a second in a large matrix product, at its best."""
    matrix = torch.randn(2048, 2048, dtype=torch.bfloat16)
    return 2 * 2048**3 / min(seconds(lambda: matrix @ matrix) for _ in range(30))


def fine_tuning(cnn, jpegs):
    """Both train the same blocks, with the same augmentation, for as many steps."""
    settings, phases = PARAMS.pretrain, len(PARAMS.phases)
    labels = np.arange(len(jpegs)) * phases // len(jpegs)
    video, untuned = LabelledPictures(jpegs.__getitem__, labels), Embedder(cnn)(jpegs)

    def ours():
        with contextlib.redirect_stderr(io.StringIO()):
            return fine_tune(cnn, [video], [untuned.clone], [], phases, settings, 0)

    tuned = {name for name, each in ours().weights.items() if not each.equal(cnn.weights[name])}
    network = baselines.backbone(PARAMS, phases).train()
    for name, weight in network.named_parameters():
        weight.requires_grad_(name in tuned or name.startswith("head."))
    optimiser = torch.optim.Adam([each for each in network.parameters() if each.requires_grad])
    changes = [
        v2.RandomResizedCrop(PARAMS.video.size, scale=(0.5, 1)),
        v2.RandomHorizontalFlip(),
        v2.RandomRotation(16),
        v2.ColorJitter(0.3, 0.3, 0.3, 0.03),
    ]
    pictures = baselines.Pictures(list(map(io.BytesIO, jpegs)), network, changes, labels)
    count = STEPS * settings.batch_size

    def theirs(batch_size, count=count):
        draws = RandomSampler(pictures, num_samples=count)
        loader = DataLoader(pictures, batch_size, sampler=draws, num_workers=baselines.WORKERS)
        for batch, truth in loader:
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(batch.to(DEVICE)), truth.to(DEVICE))
            loss.backward()
            optimiser.step()
        loss.item()  # Waits for a GPU.

    best = baselines.best_batch_size(theirs)
    slow, fast = (t / count for t in race(lambda: theirs(best), ours, 1))
    return report(f"fine-tuning on a picture (baseline in batches of {best})", slow, fast, TARGET)


def main():
    if not clips():
        print("Skipped: SURGPHASE_REAL_DATA is not set.")
        return True
    jpegs = [each.jpeg for each in sample(Recording("clip", (clips()[0],)), PARAMS.video)]
    jpegs *= 1 if DEVICE.type == "cpu" else 32
    cnn = pretrained_cnn(PARAMS.pretrain, PARAMS.video.size)
    print(f"eager float32 -> surgphase ({cnn.architecture.arithmetic})")
    met = [features(cnn, jpegs), fine_tuning(cnn, jpegs)]
    if DEVICE.type == "cpu" and not LIMITED:
        print("With AVX2 only:", flush=True)
        again = subprocess.run([sys.executable, __file__], env=os.environ | baselines.AVX2)
        met.append(not again.returncode)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
