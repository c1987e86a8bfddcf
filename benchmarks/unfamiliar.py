"""What a bundle trained on Cholec80 calls unfamiliar: odd recordings, and altered operations.

Needs ffmpeg and $SURGPHASE_REAL_DATA. The bundle must not have learnt from video 41.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import surgphase
from surgphase.admin.synthetic import write_archive

SECONDS = 240
FOREIGN = {
    "a black picture": "color=black",
    "colour bars": "smptebars",
    "a moving test pattern": "testsrc2",
    "noise": "color=gray,noise=alls=90:allf=t",
    "a dark, noisy picture": "color=0x180808,noise=alls=12:allf=t",
}
# The whole operation is sped up, so that a few minutes show all of it.
ALTERED = {
    "as it is": "null",
    "half as bright": "colorchannelmixer=rr=0.5:gg=0.5:bb=0.5",
    "cold light": "colorchannelmixer=rr=0.75:bb=1.3",
    "pale": "hue=s=0.4",
    "zoomed in": "crop=iw*0.65:ih*0.65",
    "half of it black": f"drawbox=color=black:t=fill:enable='lt(t,{SECONDS / 2})'",
}


def recordings(data, folder, phases):
    """(what it is, whether it belongs, its path)."""

    def film(*arguments):
        path = folder / "film.mp4"
        output = ["-r", "1", "-t", str(SECONDS), "-preset", "ultrafast", "-pix_fmt", "yuv420p"]
        subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments, *output, path], check=True)
        return path

    operation = ["-i", data / "cholec6/videos/video41.mp4"]
    for name, source in FOREIGN.items():
        yield name, False, film("-f", "lavfi", "-i", source.replace(",", ",fps=1,"))
    frozen = "trim=start=900:duration=4,setpts=PTS-STARTPTS,fps=1,tpad=stop=-1:stop_mode=clone"
    yield "a frozen operation", False, film(*operation, "-vf", frozen)
    for name in write_archive(folder, phases, train=0, test=0, unlabelled=3):
        yield f"the demo's {name}", False, folder / f"data/videos/{name}.mp4"
    for name, change in ALTERED.items():
        yield f"video 41, {name}", True, film(*operation, "-vf", f"setpts=PTS/13,{change}")
    for clip in sorted(data.glob("clips/*.mp4")):
        yield clip.name, True, clip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a workspace's outputs/model")
    model = parser.parse_args().model
    if model is None or "SURGPHASE_REAL_DATA" not in os.environ:
        print("Skipped: it needs --model and SURGPHASE_REAL_DATA.")
        return
    predictor, data = surgphase.load(model), Path(os.environ["SURGPHASE_REAL_DATA"])
    with tempfile.TemporaryDirectory() as folder:
        for name, belongs, path in recordings(data, Path(folder), predictor.phases):
            notes = []
            predictor.predict(path, notify=notes.append)
            verdict = notes[0].removeprefix(f"{path}: ") if notes else "familiar"
            print("|", name, "|", "WRONG" if bool(notes) == belongs else "right", "|", verdict, "|")


if __name__ == "__main__":
    main()
