"""What the clips of six Cholec80 operations hold, with three of them annotated.

Needs $SURGPHASE_REAL_DATA. Without arguments it takes all twenty splits, on frozen features.
"""

import argparse
import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import av
import numpy as np
import pandas as pd
import protocol

from surgphase.admin.scaffold import create_workspace
from surgphase.archive.operations import Entry, Operation, Video
from surgphase.clips.cutting import Choices, Clip, cut, stretches
from surgphase.config.params import read_params
from surgphase.core.timeline import Stretch, merged
from surgphase.pipeline.manifests import LABELLED, Labelled
from surgphase.pipeline.pseudo_labels import find_cases, likely_stretches
from surgphase.pipeline.timelines import as_timeline
from surgphase.redaction import Redaction, with_margin
from surgphase.video.decode.reader import probe
from surgphase.video.recording import Recording
from surgphase.video.stills import open_stills, played

DATA = protocol.root() / "cholec6"


def held(video, phases, wide=False):
    """For each phase: its true seconds, those of them in its clips, and the clips' seconds."""
    truth = pd.read_csv(DATA / "labels" / f"{video.entry.name}.csv")
    for phase in phases:
        true = truth[truth["phase"] == phase][["start", "end"]].to_numpy()
        clips = [each for case in video.cases for each in stretches(video, case, phase, wide)]
        shared = sum(max(0, min(b, d) - max(a, c)) for a, b in true for c, d in clips)
        yield phase, np.diff(true).sum(), shared, sum(end - start for start, end in clips)


def show(rows):
    table = pd.DataFrame(rows, columns=["phase", "true", "held", "clip"])
    table["share"] = 100 * table["held"] / table["true"]
    for name, own in [*table.groupby("phase", sort=False), ("All", table)]:
        share, length = own["share"].dropna(), own["clip"].sum() / own["true"].sum()
        print(
            f"{name:24} holds {share.mean():5.1f}%, at worst {share.min():3.0f}%, and 95% in "
            f"{(share >= 95).sum()} of {len(share)} cases, at {length:.2f} times its length"
        )


def marked_outside(name):
    table = pd.read_csv(DATA / "outside.csv")
    return table[(table["video"] == name) & (table["view"] == "outside")]


def on_frozen_features():
    params, rows, shown, marked, blurred = protocol.CHOLEC, [], 0, 0, []
    fps, features, wide = params.video.fps, protocol.features("cholec6"), []
    for annotated, scored in protocol.splits("official", 3):
        labels = {name: protocol.truth("official")[name] for name in annotated}
        model = protocol.trained("official", labels, scored)
        for name in scored:
            x = features[name]
            found = model.label("official", name)
            operation = Operation(name, len(x) / fps, "train", None)
            timeline = as_timeline(found[:2], operation, params, "teacher")
            cases = find_cases(found, timeline, fps, unfamiliar=False)
            guessed = np.ones(len(x), bool)
            likely = likely_stretches(found.marginals, guessed, params.phases, fps, len(cases))
            video = Labelled(Entry(name, (), operation), timeline, [], "", cases, likely=likely)
            rows += held(video, params.phases)
            wide += held(video, params.phases, wide=True)

            # Here every frame is a sample. One is hidden for all its time on screen.
            known, lone = np.flatnonzero(found.outside), (model.teacher.outside(x) > 0).nonzero()
            hidden = with_margin((Stretch(k / fps, (k + 1) / fps) for k in known), fps)
            hidden += with_margin((Stretch(k / fps, k / fps + 1) for (k,) in lone.tolist()), 1)
            hidden = merged(Stretch(a * fps // 1 / fps, -(-b * fps // 1) / fps) for a, b in hidden)
            for start, end in marked_outside(name)[["start", "end"]].to_numpy():
                for time in np.arange(start, end, 1 / fps):
                    marked += 1
                    shown += not any(a <= time < b for a, b in hidden)
            blurred.append(np.diff(hidden).sum() / operation.duration)
    show(rows)
    print("With --wide")
    show(wide)
    print(f"{shown} of {marked} outside frames are sharp; {np.mean(blurred):.1%} is blurred")


def blacked_out():
    """The share of each real video's lit pixels that is taken for margin or for lettering."""
    folders = "clips", "cholec6/videos", "cholec5-sparse/videos", "other-procedures"
    paths = [path for each in folders for path in sorted((protocol.root() / each).glob("*.mp4"))]
    settings = protocol.CHOLEC.video
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for path in paths:
            facts = probe(recording := Recording(path.name, (path,)), settings)
            stills, size = open_stills(recording, settings), facts.fitted(640)
            cover = Redaction(Video(recording, facts, "train", None, ""), None, 1).survey(stills)
            shown = [s.rgb for s in played(stills, size, np.arange(50) * facts.duration / 50)]
            lit, kept = (np.sum(np.max(s, 3) > 40) for s in (shown, list(map(cover, shown))))
            print(f"{path.name}: {1 - kept / lit:.2%} is blacked out")


def sharp_outside_frames(clip):
    """How many marked frames lie in a whole operation's clip, and how many show any detail."""
    marked = marked_outside(clip.video)
    found, sharp = set(), set()
    with av.open(clip.path) as container:
        for frame in container.decode(video=0):
            time = clip.excerpt.times[0] + frame.time
            if ((marked["start"] <= time) & (time < marked["end"])).any():
                found.add(time // 4)
                grey = frame.to_ndarray(format="gray").astype(int)
                if np.abs(np.diff(grey, 2)).max() > 12:
                    sharp.add(time // 4)
    return len(found), len(sharp)


def through_the_pipeline(root, annotated):
    if not root.exists():
        create_workspace(root, {"video": {"fps": 0.25}})
        shutil.copytree(DATA / "videos", root / "data/videos", dirs_exist_ok=True)
        for name in annotated:
            shutil.copy(DATA / "labels" / f"{name}.csv", root / "data/labels")
    with contextlib.chdir(root):
        subprocess.run(["dvc", "repro", "cases"], check=True)
        params = read_params()
        videos = [each for each in LABELLED.read() if each.entry.name not in annotated]
        show([row for each in videos for row in held(each, params.phases)])
        for clip in cut(params, [each.entry.name for each in videos], Path("clips"), Choices()):
            assert isinstance(clip, Clip), clip
            found, sharp = sharp_outside_frames(clip)
            share = clip.excerpt.blurred / clip.excerpt.seconds
            print(f"{clip.video}: {sharp} of {found} outside frames are sharp; {share:.1%} blurred")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", type=Path, help="Run the pipeline there, on one split.")
    parser.add_argument("--annotated", nargs=3, default=["video01", "video02", "video03"])
    arguments = parser.parse_args()
    if arguments.workspace:
        through_the_pipeline(arguments.workspace, arguments.annotated)
    else:
        on_frozen_features()
        blacked_out()
