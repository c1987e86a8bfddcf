"""Workspaces whose outside views are blue, and a detector that knows it."""

import json
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from reviewing import PHASES, pretend_run
from timed_videos import BITS, picture, write_video

from surgphase.clips import cutting
from surgphase.core import workspace
from surgphase.editor import footage
from surgphase.pipeline.manifests import LABELLED, Case
from surgphase.redaction import Detector
from surgphase.review import exporting
from surgphase.video.preprocessing import pixels


def blue_detector(settings):
    def judge(jpegs):
        return [pixels(each)[..., 2].mean() > 200 for each in jpegs]

    return Detector(judge, lambda _: [], settings, "blue")


def enter_workspace(root, monkeypatch):
    monkeypatch.chdir(root)
    Path("params.yaml").write_text(json.dumps({"phases": PHASES, "video": {"fps": 0.25}}))
    Path("data/labels").mkdir(parents=True)
    workspace.TEACHER.parent.mkdir(parents=True)
    workspace.TEACHER.touch()
    for module in (cutting, footage, exporting):
        monkeypatch.setattr(module, "read_detector", blue_detector)


def write_numbered(name, count, outside=(), **options):
    def draw(index):
        rgb = picture(index)
        rgb[..., 2] = 255 * (index in outside)
        return rgb

    return write_video(Path(f"data/videos/{name}.mp4"), count, draw=draw, **options)


def run_finding(*outside, guesses=((0, None, "Open"),)):
    pretend_run(guesses)
    LABELLED.write(
        [
            replace(v, outside=outside, cases=(Case(0, v.entry.operation.duration, ()),))
            for v in LABELLED.read()
        ]
    )


def frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def number(rgb):
    stripes = rgb[len(rgb) // 6, ((np.arange(BITS) + 0.5) * rgb.shape[1] / BITS).astype(int), 1]
    return int((stripes > 135) @ (1 << np.arange(BITS)))


def is_sharp(rgb):
    return np.abs(np.diff(rgb[-8:, :, 1].astype(int))).mean() > 8


def sharp_numbers(pictures):
    return {number(each) for each in pictures if is_sharp(each)}
