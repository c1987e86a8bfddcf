"""From a recording to its labels: `surgphase predict` beside the usual scripts.

Needs $SURGPHASE_REAL_DATA and ffmpeg. The baseline dumps a frame a second, and then a script
embeds them and decodes the phases. Its script does the same work for every recording, so it is
timed once, and added to each dump. Both sides are timed as commands, start-up included.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import baselines
import torch
from footage import FFMPEG, clips, footage
from timing import measure, report, verdict

from surgphase.config.params import make_params

PARAMS = make_params()
SURGPHASE = Path(sys.executable).with_name("surgphase")
TARGETS = {480: 4, 1080: 3}
GROUPS = {"long": 10, "short": 1}  # Seconds between keyframes
MOST_MEMORY = 2000  # MB


@torch.inference_mode()
def baseline_script(frames, batch_size):
    network = baselines.backbone(PARAMS)
    features = baselines.features(network, sorted(frames.glob("*.jpg")), batch_size)
    teacher = baselines.Temporal(features.shape[1], len(PARAMS.phases), 64).eval()
    print(teacher.crf.decode(teacher(features))[0])


def best_batch_size(frames):
    network, files = baselines.backbone(PARAMS), sorted(frames.glob("*.jpg"))
    return baselines.best_batch_size(lambda size, n: baselines.features(network, files[:n], size))


def dump(video, frames):
    frames.mkdir(exist_ok=True)
    size = PARAMS.video.size
    filters = f"fps=1,scale={size}:{size}"
    return measure(*FFMPEG, "-i", video, "-vf", filters, "-q:v", 2, frames / "%06d.jpg")[0]


def main(options):
    from untrained import untrained_bundle

    with TemporaryDirectory() as scratch:
        folder, met, script = Path(scratch), [], 0.0
        model, frames = untrained_bundle(folder), folder / "frames"

        def predict(video):
            return measure(SURGPHASE, "predict", video, "--model", model, "--out", folder / "out")

        def memory(minutes, megabytes):
            figure = f"  memory for {minutes:g} minutes: {megabytes:.0f} MB"
            return verdict(figure, megabytes < MOST_MEMORY, f"under {MOST_MEMORY} MB")

        predict(footage(480, 1, 0.2))  # The first run after installing compiles numba's kernels.
        for height, target in TARGETS.items():
            for name, group in GROUPS.items():
                video = footage(height, group, options.minutes)
                dumping = dump(video, frames)
                if not script:
                    command = "--baseline", frames, "--batch-size", best_batch_size(frames)
                    offline = os.environ | {"HF_HUB_OFFLINE": "1"}  # It has the weights by now.
                    script, _ = measure(sys.executable, __file__, *command, env=offline)
                    print(f"The baseline's script takes {script:.0f} s after its dump.")
                time, megabytes = predict(video)
                work = f"{options.minutes:g} minutes at {height}p, {name} groups of pictures"
                met += [report(work, dumping + script, time, target)]
                met += [memory(options.minutes, megabytes)]
        if options.hours:
            time, megabytes = predict(footage(480, 1, 60 * options.hours))
            print(f"{options.hours:g} hours at 480p, short groups of pictures: {time:.0f} s")
            met += [memory(60 * options.hours, megabytes)]
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=38)
    parser.add_argument("--hours", type=float, default=6, help="of the long recording; 0 for none")
    parser.add_argument("--baseline", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--batch-size", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.baseline:
        baseline_script(options.baseline, options.batch_size)
    elif clips():
        sys.exit(not main(options))
    else:
        print("Skipped: SURGPHASE_REAL_DATA is not set.")
