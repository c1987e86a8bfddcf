"""ARST's inference beside a plain loop, on one 38-minute operation at one sample a second.

The loop encodes the video once, then steps torch's decoder layer over its last W + 1 positions.
Both use CCI. The model has the paper's sizes and takes spatial features. So that it changes phase
as a trained one does, it is first fitted for a few seconds on short synthetic operations, whose
features are one random vector a phase plus noise.

Run `python benchmarks/arst.py`. It fails if the phases differ or the target is missed.
"""

import sys

import numpy as np
import torch
from timing import race, report
from torch import Tensor
from torch.nn import functional as F

from surgphase.models.arst.model import ARST
from surgphase.models.arst.stream import Refiner
from surgphase.models.arst.transformer import NO_PHASE, positional_encoding

FEATURES, CCI = 768, 10
DURATIONS = [120, 940, 170, 730, 90, 150, 80]  # Seconds a phase: 2,280 in all
PHASES, STEPS = len(DURATIONS), sum(DURATIONS)


def operation(means: Tensor, order: Tensor, durations: Tensor) -> tuple[Tensor, Tensor]:
    truth = order.repeat_interleave(durations)
    return means[truth] + 2 * torch.randn(len(truth), FEATURES), truth


def fit(model: ARST, means: Tensor) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    for _ in range(30):
        features, truth = operation(means, torch.randperm(PHASES), torch.randint(8, 24, (PHASES,)))
        # Half of the fed phases are random, or the decoder would learn to copy them.
        fed = truth.where(torch.rand(len(truth)) < 0.5, torch.randint_like(truth, PHASES))
        logits = model.refine(model.extractor(features), fed, int(torch.randint(STEPS, ())))
        optimizer.zero_grad()
        F.cross_entropy(logits, truth).backward()
        optimizer.step()


@torch.inference_mode()
def plain_loop(model: ARST, features: Tensor) -> list[int]:
    net, steps = model.transformer, len(features)
    # The encoder runs in overlapping pieces, sparing the loop a steps x steps attention.
    lag = torch.arange(128 + net.band)[:, None] - torch.arange(128 + net.band)
    hidden = (lag < 0) | (lag > net.band)
    spatial, encoded = model.extractor(features).features, []
    for first in range(0, steps, 128):
        piece = spatial[max(first - net.band, 0) : first + 128]
        encoded.append(
            net.encoder(piece, hidden[: len(piece), : len(piece)])[min(first, net.band) :]
        )
    memory = torch.cat(encoded)
    positions = positional_encoding(0, steps, net.width).float()

    def step(fed: list[int]) -> int:
        last = slice(max(len(fed) - net.band - 1, 0), len(fed))
        decoded = net.decoder(net.embedding[fed[last]] + positions[last], memory[last])
        return int(net.classifier(decoded[-1]).argmax())

    fed = [NO_PHASE]
    for t in range(steps):
        phase = step(fed)
        if t > 0 and phase != fed[-1]:
            ahead = range(1, min(CCI, steps - 1 - t) + 1)
            if any(step(fed + fed[-1:] * j) != phase for j in ahead):
                phase = fed[-1]
        fed.append(phase)
    return fed[1:]


def main() -> bool:
    torch.manual_seed(0)
    means = torch.randn(PHASES, FEATURES)
    model = Refiner(FEATURES, PHASES, False, CCI, temporal=False)
    fit(model.arst, means)
    model.eval()
    features, truth = operation(means, torch.arange(PHASES), torch.tensor(DURATIONS))

    phases = model.label(features).phases
    changes = np.count_nonzero(np.diff(phases))
    if phases.tolist() != plain_loop(model.arst, features):
        sys.exit("the phases differ")
    if changes < PHASES - 1:
        sys.exit(f"the model changed phase only {changes} times, which would flatter the blocks")

    print(
        f"plain loop -> surgphase, {STEPS} steps, {changes} changes of phase, "
        f"accuracy {np.mean(phases == truth.numpy()):.1%}, {torch.get_num_threads()} threads"
    )
    times = race(lambda: plain_loop(model.arst, features), lambda: model.label(features), 3, 3)
    return report("ARST over a whole video", *times, 8)


if __name__ == "__main__":
    sys.exit(not main())
