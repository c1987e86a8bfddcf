"""Sampling one frame a second, beside `ffmpeg -vf fps=1` and OpenCV (if it is installed).

Needs $SURGPHASE_REAL_DATA and ffmpeg. Each of the three turns the same H.264 file into 224-pixel
JPEGs, with all cores. As in an archive, surgphase's decoder process is already running, and OpenCV
is already imported. It fails if a target is missed.
"""

import argparse
import importlib.util
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from footage import FFMPEG, RATE, clips, footage
from timing import report, seconds

from surgphase.config.params import make_params
from surgphase.video.decode.child import sample_in_child
from surgphase.video.recording import Recording

SETTINGS = make_params(video={"fps": 1, "size": 224}).video
MINUTES = {480: 4, 1080: 1}  # By height, so that each takes about as long.
# Seconds from one keyframe to the next. With 1, every sample is a keyframe.
SHORT, LONG = (0.5, 1), (10,)


def with_surgphase(path: Path) -> list[bytes]:
    return [s.jpeg for s in sample_in_child(Recording(path.stem, (path,)), SETTINGS)]


def with_ffmpeg(path: Path) -> bytes:
    output = ["-vf", "fps=1,scale=224:224", "-q:v", "2", "-f", "mjpeg", "-"]
    return subprocess.check_output([*FFMPEG, "-i", path, *output])


def with_opencv(path: Path) -> list[bytes]:
    """Grabs every frame, but converts only those that it keeps."""
    import cv2

    capture, jpegs, number = cv2.VideoCapture(str(path)), [], 0
    step = round(capture.get(cv2.CAP_PROP_FPS))
    while capture.grab():
        if number % step == 0:
            small = cv2.resize(capture.retrieve()[1], (224, 224), interpolation=cv2.INTER_AREA)
            jpegs.append(cv2.imencode(".jpg", small)[1].tobytes())
        number += 1
    return jpegs


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="timings to take the median of")
    options = parser.parse_args()
    if not clips():
        print("Skipped: SURGPHASE_REAL_DATA names no folder with clips/*.mp4.")
        return True
    runners = {"surgphase": with_surgphase, "ffmpeg": with_ffmpeg}
    if importlib.util.find_spec("cv2"):
        runners["OpenCV"] = with_opencv
    else:
        print("OpenCV is not installed, so ffmpeg is the only baseline.")
    for run in runners.values():
        run(footage(480, 1, 0.2))

    pairs = {}
    for height, minutes in MINUTES.items():
        for group in SHORT + LONG:
            path = footage(height, group, minutes)
            if len(with_surgphase(path)) != 60 * minutes:
                sys.exit("surgphase gave the wrong number of samples")
            # They take turns, so that a busy machine slows them all.
            rounds = [
                [seconds(partial(run, path)) for run in runners.values()]
                for _ in range(options.rounds)
            ]
            times = dict(
                zip(runners, map(statistics.median, zip(*rounds, strict=True)), strict=True)
            )
            ours = times.pop("surgphase")
            pairs[height, group] = min(times.values()), ours
            ratios = ", ".join(f"{time / ours:.1f}x {rival}" for rival, time in times.items())
            print(
                f"{height}p, a keyframe every {int(group * RATE)} frames: {ratios} "
                f"({ours / minutes / 60 * 1e3:.1f} ms a sample)",
                flush=True,
            )

    def geometric_means(groups: tuple[float, ...]) -> list[float]:
        times = [pair for (_, group), pair in pairs.items() if group in groups]
        return [statistics.geometric_mean(column) for column in zip(*times, strict=True)]

    overall = report("The faster baseline, geometric mean", *geometric_means(SHORT + LONG), 2)
    return report("With keyframes at most a second apart", *geometric_means(SHORT), 5) and overall


if __name__ == "__main__":
    sys.exit(not main())
