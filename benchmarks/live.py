"""Latency from a frame to its phase, and memory over a long operation.

Run `python benchmarks/live.py [--model DIR]`. With no bundle it makes one of the default shape,
with ARST, whose weights are random. It fails if a goal is missed.

Latency is that of `Session.push` on a synthetic 854x480 RGB frame: cropping, resizing, the CNN and
the temporal model. Every frame is a sample. It leaves out decoding, and the samples for which ARST
waits to confirm a change.

The long run pushes every sample through a session too. To keep it short, its frames are small and
the CNN sees only one in 50, whose features stand for the others.
"""

import argparse
import sys
import time
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from untrained import untrained_bundle

from surgphase.inference.bundle import Bundle, Using
from surgphase.inference.live import Follower, Session
from surgphase.inference.predictor import Predictor
from surgphase.models.backbone.cnn import Embedder

GOAL = 25  # Frames a second
MOST_GROWTH = 10  # MB, after the first tenth of the long run
CNN_EVERY = 50


def frames(width: int, height: int) -> list[NDArray[np.uint8]]:
    """Blotches of colour between black bars, so that there is something to crop."""
    made = []
    for blotches in np.random.default_rng(0).integers(60, 255, (16, 45, 80, 3), np.uint8):
        frame = np.array(Image.fromarray(blotches).resize((width, height)))
        frame[:, : width // 8] = frame[:, -width // 8 :] = 0
        made.append(frame)
    return made


def milliseconds(session: Session, pictures: Iterable[NDArray[np.uint8]]) -> NDArray[np.float64]:
    times = []
    for picture in pictures:
        start = time.perf_counter()
        session.push(picture)
        times.append(1e3 * (time.perf_counter() - start))
    return np.array(times)


def latency(predictor: Predictor, using: Using, count: int) -> bool:
    times = milliseconds(predictor.live(using), islice(cycle(frames(854, 480)), count))
    rate = 1e3 / times.mean()
    print(
        f"{using} (looks {predictor.delay(using):g} s ahead): median {np.median(times):.1f} ms, "
        f"99th percentile {np.percentile(times, 99):.1f} ms, {rate:.1f} frames a second "
        f"(goal {GOAL}: {'met' if rate >= GOAL else 'MISSED'})"
    )
    return bool(rate >= GOAL)


class SparingEmbedder(Embedder):
    calls = 0

    def __call__(self, jpegs: Iterable[bytes]) -> Tensor:
        if self.calls % CNN_EVERY == 0:
            self.features = super().__call__(jpegs)
        self.calls += 1
        return self.features.clone()


def endurance(bundle: Bundle, using: Using, hours: float) -> bool:
    embedder, video = SparingEmbedder(bundle.cnn(using)), bundle.video
    stream = bundle.temporal(using).stream()
    session = Session(Follower(embedder, stream, bundle.phases, video.fps), video)
    pictures, tenth = cycle(frames(160, 90)), round(hours * 360 * video.fps)
    memory, medians = [], []
    for _ in range(10):
        medians.append(np.median(milliseconds(session, islice(pictures, tenth))))
        memory.append(psutil.Process().memory_info().rss / 1e6)
    flat = bool(memory[-1] - memory[0] < MOST_GROWTH)
    print(
        f"{using} over {hours:g} hours of samples, first and last tenth: {memory[0]:.0f} and "
        f"{memory[-1]:.0f} MB ({'flat' if flat else 'GROWING'}), {medians[0]:.2f} and "
        f"{medians[-1]:.2f} ms a sample without the CNN"
    )
    return flat


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", type=Path, metavar="DIR", help="a bundle")
    parser.add_argument("--frames", type=int, default=1000, help="for the latency")
    parser.add_argument("--hours", type=float, default=10, help="of samples; 0 for no long run")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        bundle = Bundle(options.model or untrained_bundle(Path(scratch)))
        predictor = Predictor(bundle)
        causal = [using for using in bundle.models if predictor.delay(using) is not None]
        if not causal:
            sys.exit("this bundle has no model that runs live")
        shape = bundle.cnn(causal[0]).architecture
        print(
            f"{shape.name} at {shape.size} pixels, {shape.arithmetic}, "
            f"{torch.get_num_threads()} threads"
        )
        met = [latency(predictor, using, options.frames) for using in causal]
        met += [endurance(bundle, using, options.hours) for using in causal if options.hours]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
