"""Whole runs of the pipeline: first runs, one beside other work, and one after a correction.

Needs $SURGPHASE_REAL_DATA, except for `demo` and `busy`.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from footage import FFMPEG, KEPT
from timing import command, verdict, within

from surgphase.admin.scaffold import create_workspace, upgrade_workspace
from surgphase.cache.features import feature_path, write_features
from surgphase.config.editing import with_settings
from surgphase.config.params import make_params, read_params
from surgphase.core import workspace
from surgphase.models.backbone.cnn import CNN
from surgphase.pipeline.manifests import DECODED

DATA = Path(os.environ.get("SURGPHASE_REAL_DATA", "")).resolve()
PHASES, SECONDS, WIDTH, ANNOTATED = make_params().phases, 38 * 60, 384, 5


def default_workspace(root, settings):
    """One that an earlier run has left gets today's pipeline and defaults, and keeps its cache."""
    if (root / workspace.PARAMS).exists():
        defaults = (workspace.TEMPLATE / workspace.PARAMS).read_text()
        (root / workspace.PARAMS).write_text(with_settings(defaults, settings))
        upgrade_workspace(root)
    else:
        create_workspace(root, settings)


def cholec6_workspace(root, annotated, others=(), **settings):
    default_workspace(root, settings)
    for name in [*annotated, *others]:
        shutil.copy(DATA / "cholec6/videos" / f"{name}.mp4", root / workspace.VIDEOS)
    for name in annotated:
        shutil.copy(DATA / "cholec6/labels" / f"{name}.csv", root / workspace.ANNOTATIONS)


def first_run(root):
    names = sorted(path.stem for path in DATA.glob("cholec6/videos/*"))
    cholec6_workspace(root, names[:3], names[3:])
    return within("a first run on cholec6", command(root, "dvc", "repro")[0], 120)


def demo(root, busy):
    alone, _ = command(root, "surgphase", "demo", "alone")
    met = within("the demo, with the making of its videos", alone, 45)
    if not busy:
        return met
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            beside, _ = command(root, "surgphase", "demo", "beside")
        finally:
            neighbour.kill()
    figure = f"  beside one busy process: {beside:.1f} s, {beside / alone:.2f}x its time alone"
    return verdict(figure, beside <= 2.2 * alone, "at most 2.2x") and met


def timeline(number):
    """One of Cholec80's, stretched to the length of every video here."""
    table = pd.read_csv(DATA / "cholec80-phases.csv")
    names = table["video"].unique()
    rows = table[table["video"] == names[number % len(names)]][["start", "end", "phase"]]
    scale = SECONDS / rows["end"].max()
    return rows.assign(start=(scale * rows["start"]).round(), end=(scale * rows["end"]).round())


def large_archive(root, videos):
    """Videos of six frames each, whose features are synthetic and put straight into the cache."""
    default_workspace(root, {})
    if not any((root / workspace.ANNOTATIONS).glob("*.csv")):
        source = "-f", "lavfi", "-i", f"testsrc=size=64x48:rate=6/{SECONDS}:duration={SECONDS}"
        subprocess.run([*FFMPEG, *source, "-g", "1", film := root / "film.mp4"], check=True)
        for number in range(videos):
            padding = b"\0\0\0\x10free%08d" % number  # A box that makes each file another video
            (root / workspace.VIDEOS / f"{number}.mp4").write_bytes(film.read_bytes() + padding)
        for number in range(ANNOTATED):
            timeline(number).to_csv(root / workspace.ANNOTATIONS / f"{number}.csv", index=False)
    command(root, "dvc", "repro", "pretrain")
    with contextlib.chdir(root):
        cnn, fps = CNN.read(workspace.CNN), read_params().video.fps
        for entry in DECODED.read():
            if not (path := feature_path(cnn, entry.operation)).exists():
                write_features(path, synthetic_features(int(entry.name), fps), fps)
    command(root, "dvc", "repro", "pseudo_label")


def synthetic_features(number, fps):
    looks = np.random.default_rng(0).normal(0, 0.2, (len(PHASES), WIDTH))
    rows, random = timeline(number), np.random.default_rng(number + 1)
    times = np.arange(0, SECONDS, 1 / fps)
    labels = rows["phase"].map(PHASES.index).to_numpy()[rows["end"].searchsorted(times)]
    noise = random.normal(size=(len(times), WIDTH)) + random.normal(1, 0.5, WIDTH)
    return torch.from_numpy(looks[labels] + noise).float()


def correction(root, videos):
    def pixel_work():
        cached = (root / workspace.CACHE).rglob("*")
        return {(p, p.stat().st_mtime_ns) for p in cached if p.suffix in (".arrow", ".parquet")}

    number = ANNOTATED + len(list((root / workspace.ANNOTATIONS).glob("*.review.csv")))
    review = timeline(number)[2:3].assign(source="reviewed", overrules="no")
    review.to_csv(root / workspace.ANNOTATIONS / f"{number}.review.csv", index=False)
    before = pixel_work()
    time, _ = command(root, "dvc", "repro", "pseudo_label")
    assert "reviewed" in (root / workspace.LABELS / f"{number}.csv").read_text()
    met = within(f"one correction to new labels for {videos} videos", time, 120)
    written = len(pixel_work() - before)
    return verdict(f"  {written} files of pictures or features written", not written, "0") and met


def main(options):
    rows, met = set(options.rows), []
    if not (DATA / "cholec6").is_dir() and rows - {"demo", "busy"}:
        print("Skipped, but for the demo: SURGPHASE_REAL_DATA is not set.")
        rows &= {"demo", "busy"}
    if "correction" in rows:
        large_archive(root := KEPT / f"archive-{options.videos}", options.videos)
        met += [options.prepare or correction(root, options.videos)]
    with TemporaryDirectory() as scratch:
        if "first" in rows and not options.prepare:
            met.append(first_run(Path(scratch, "cholec6")))
        if rows & {"demo", "busy"} and not options.prepare:
            met.append(demo(scratch, "busy" in rows))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    rows = ["correction", "first", "demo", "busy"]
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--videos", type=int, default=1000, help="in the corrected archive")
    parser.add_argument("--prepare", action="store_true", help="make what is kept; time nothing")
    sys.exit(not main(parser.parse_args()))
