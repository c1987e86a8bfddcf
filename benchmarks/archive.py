"""What a nightly run costs as the archive grows: with nothing to do, and with one more video.

    python benchmarks/archive.py [VIDEOS...]

The videos are synthetic and last 20 s, and the backbone is the tests' tiny one, so nearly all that
is measured is the pipeline's own overhead. Memory is the peak of the largest process, DVC's too.
"""

import statistics
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

import timing
from timing import verdict
from workspaces import ENVIRONMENT, make_workspace

from surgphase.admin.synthetic import write_archive
from surgphase.config.params import make_params

ARCHIVE = {"train": 2, "test": 1, "seconds": 20, "height": 48}
ROUNDS = 3
IDLE_SECONDS, EXTRA_SECONDS, MEMORY_GROWTH = 5, 20, 1.1


def measure(root, *command):
    return timing.measure(*command, combine=max, cwd=root, env=ENVIRONMENT)


def nights(root, videos):
    """Print one archive's figures. Returns whether the times are met, and the memory."""
    unlabelled = videos - ARCHIVE["train"] - ARCHIVE["test"]
    make_workspace(root, unlabelled=unlabelled, **ARCHIVE)
    first, first_memory = measure(root, "dvc", "repro")
    idle = statistics.median(measure(root, "dvc", "repro")[0] for _ in range(ROUNDS))

    rounds = []
    for added in range(1, ROUNDS + 1):
        names = write_archive(root, make_params().phases, unlabelled=unlabelled + added, **ARCHIVE)
        video = f"data/videos/{list(names)[-1]}.mp4"
        alone, _ = measure(root, "surgphase", "predict", video, "--model=outputs/model", "--out=p")
        rounds.append((alone, *measure(root, "dvc", "repro", "pseudo_label")))
        assert len(list(root.glob("outputs/labels/*"))) == videos + added
    alone, more, memory = map(statistics.median, zip(*rounds, strict=True))

    print(f"{videos} videos: the first run takes {first:.0f} s and {first_memory:.0f} MB")
    met = [
        verdict(f"  nothing to do: {idle:.1f} s", idle <= IDLE_SECONDS, f"{IDLE_SECONDS} s"),
        verdict(
            f"  one more video: {more:.1f} s and {memory:.0f} MB; its predict: {alone:.1f} s",
            more <= alone + EXTRA_SECONDS,
            f"predict + {EXTRA_SECONDS} s",
        ),
    ]
    return all(met), memory


def main():
    results = []
    for videos in sorted(map(int, sys.argv[1:])) or [100, 1000]:
        with tempfile.TemporaryDirectory() as root:
            results.append(nights(Path(root), videos))
    met, memory = map(list, zip(*results, strict=True))
    if len(memory) > 1:
        growth = memory[-1] / memory[0]
        text = f"Memory for one more video, largest over smallest archive: {growth:.2f}x"
        met.append(verdict(text, growth <= MEMORY_GROWTH, f"{MEMORY_GROWTH}x"))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
