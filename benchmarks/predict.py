"""From a recording to its labels, beside the usual scripts.

Needs $SURGPHASE_REAL_DATA and ffmpeg. The baseline dumps a frame a second, and then a script
embeds them and decodes the phases. Its script does the same work for every recording, so it is
timed once, and added to each dump. Both sides are timed as commands, start-up included.
"""

import argparse
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import baselines
import torch
from footage import FFMPEG, KEPT, clips, footage, operation
from timing import command, report, verdict

from surgphase.config.params import make_params
from surgphase.core import workspace

PARAMS = make_params()
TRAINED = KEPT / "trained"
ANNOTATED = ["video01", "video02", "video04"]
TARGETS = {"480p": 20, "1080p": 12}
MOST_MEMORY = 2000  # MB


@torch.inference_mode()
def baseline_script(frames, batch_size):
    network, start = baselines.backbone(PARAMS), perf_counter()
    features = baselines.features(network, sorted(frames.glob("*.jpg")), batch_size)
    teacher = baselines.Temporal(features.shape[1], len(PARAMS.phases), 64).eval()
    print(teacher.crf.decode(teacher(features))[0])
    (frames / "seconds").write_text(str(perf_counter() - start))


class Baseline:
    """It reads a `share` of each recording. All of its time but the start-up is scaled up."""

    def __init__(self, frames, minutes, share):
        self._frames, self._minutes, self._share = frames, minutes, share
        self.seconds, self._script = cache(self._seconds), cache(self._timed_script)
        frames.mkdir()

    def _seconds(self, video):
        size, part = PARAMS.video.size, 60 * self._minutes * self._share
        dump = "-t", part, "-i", video, "-vf", f"fps=1,scale={size}:{size}", "-q:v", 2, "%06d.jpg"
        return command(self._frames, *FFMPEG, *dump)[0] / self._share + self._script()

    def _timed_script(self):
        network, files = baselines.backbone(PARAMS), sorted(self._frames.glob("*.jpg"))
        best = baselines.best_batch_size(lambda b, n: baselines.features(network, files[:n], b))
        script = sys.executable, Path(__file__).resolve(), "--baseline=.", f"--batch-size={best}"
        whole, _ = command(self._frames, *script, HF_HUB_OFFLINE="1")  # It has the weights by now.
        return whole + float((self._frames / "seconds").read_text()) * (1 / self._share - 1)


def predict(out, *arguments):
    model = TRAINED / workspace.MODEL
    return command(out.parent, "surgphase", "predict", *arguments, "--model", model, "--out", out)


def memory(minutes, megabytes):
    figure = f"  memory for {minutes:g} minutes: {megabytes:.0f} MB"
    return verdict(figure, megabytes < MOST_MEMORY, f"under {MOST_MEMORY} MB")


def pipeline(root, video, count, baseline):
    shutil.copytree(TRAINED, root, symlinks=True)
    command(root, "dvc", "repro", "pseudo_label")
    for number in range(count):  # Other bytes make another video, so they share nothing cached.
        copy = "-i", video, "-c", "copy", "-metadata", f"title={number}", f"new{number}.mp4"
        subprocess.run([*FFMPEG, *copy], cwd=root / workspace.VIDEOS, check=True)
    time, _ = command(root, "dvc", "repro", "pseudo_label")
    assert len(list((root / workspace.LABELS).glob("new*.csv"))) == count
    work = f"{count} such recordings at 480p through `dvc repro pseudo_label`"
    return report(work, count * baseline.seconds(video), time, 20)


def main(options):
    from pipelines import cholec6_workspace  # The baseline's script must not pay for its imports.

    rows, minutes, met = options.rows, options.minutes, []
    videos = {row: operation(int(row[:-1]), minutes) for row in TARGETS if row in {*rows, "480p"}}
    cholec6_workspace(TRAINED, ANNOTATED)
    command(TRAINED, "dvc", "repro", "export")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        predict(folder / "out", clips()[0])  # The first run after installing compiles kernels.
        if options.prepare:
            return True
        baseline = Baseline(folder / "frames", minutes, options.share)
        for row in filter(rows.__contains__, TARGETS):
            time, megabytes = predict(folder / row, videos[row])
            work = f"{minutes:g} minutes at {row} to labels"
            met.append(report(work, baseline.seconds(videos[row]), time, TARGETS[row]))
            met.append(memory(minutes, megabytes))
        if "pipeline" in rows:
            met.append(pipeline(folder / "workspace", videos["480p"], options.videos, baseline))
        if "long" in rows:
            met.append(memory(360, predict(folder / "long", footage(480, 1, 360))[1]))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    rows = [*TARGETS, "pipeline", "long"]
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--minutes", type=float, default=38)
    parser.add_argument("--videos", type=int, default=10, help="that arrive in the pipeline")
    parser.add_argument("--share", type=float, default=1, help="that the baseline is timed on")
    parser.add_argument("--prepare", action="store_true", help="make what is kept; time nothing")
    parser.add_argument("--baseline", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--batch-size", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.baseline:
        baseline_script(options.baseline, options.batch_size)
    elif clips():
        sys.exit(not main(options))
    else:
        print("Skipped: SURGPHASE_REAL_DATA is not set.")
