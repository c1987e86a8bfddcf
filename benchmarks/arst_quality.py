"""ARST beside the LSTM student on cholec6, with three labelled videos.

On each split, each other video is held out in turn and the teacher labels the rest.
Run `python benchmarks/arst_quality.py [KEY=VALUE ...]`, where the keys are those of `arst` in
`params.yaml`.
"""

import argparse
import copy
import os
import sys

import numpy as np
import pandas as pd
import protocol
import torch
from ruamel.yaml import YAML

from surgphase.admin.scaffold import preset_settings
from surgphase.config.params import make_params
from surgphase.models.arst.model import ARST
from surgphase.training.arst import train_arst
from surgphase.training.student import train_student

PARAMS = protocol.CHOLEC
PHASES = len(PARAMS.phases)


def rounds(every):
    """(training examples, the held-out example), of every so many pairs of split and video."""
    pairs = [(each, v) for each, scored in protocol.splits("official", 3) for v in scored]
    for annotated, held in pairs[::every]:
        truth, videos = protocol.truth("official"), protocol.videos("official")
        pool = [video for video in videos if video not in (*annotated, held)]
        teacher = protocol.trained("official", protocol.labels_of("official", annotated), pool)
        predicted = {video: teacher.label("official", video).phases for video in pool}
        examples = [protocol.example("official", video, truth[video]) for video in annotated]
        examples += [protocol.example("official", *each, False) for each in predicted.items()]
        yield examples, protocol.example("official", held, truth[held])


@torch.inference_mode()
def predictions(student, refiner, video, fps):
    features = video.features()
    inputs = refiner.inputs(refiner.emissions(features))
    prompt, untrained = copy.deepcopy(refiner), copy.deepcopy(refiner)
    prompt.cci = 0
    delay = f"{refiner.cci / fps:g} s delay"
    found = {
        "student": student.label(features).phases,
        f"ARST, {delay}": refiner.label(features).phases,
        "ARST without CCI": prompt.label(features).phases,
        # Far above the other rows, this one shows a decoder that copies what it is fed.
        "ARST fed the truth": refiner.arst(inputs, video.labels.to(inputs.device)).argmax(1).cpu(),
        "its extractor alone": refiner.arst.extractor(inputs).phases.cpu(),
    }
    if refiner.probe is not None:
        sizes = {"width": PHASES, "heads": 1, "temporal": False, "residual": True}
        untrained.arst = ARST(inputs.shape[1], PHASES, **sizes).to(inputs.device).eval()
        found[f"its priors with CCI, {delay}"] = untrained.label(features).phases
    return {name: np.asarray(phases) for name, phases in found.items()}


def scores(truth, phases):
    truth, phases = truth[truth >= 0], phases[truth >= 0]
    segments = [1 + np.count_nonzero(np.diff(each[each < PHASES])) for each in (phases, truth)]
    accuracy, f1 = protocol.scores("official", truth, phases)
    return {
        "accuracy": accuracy,
        "macro F1": f1,
        "segments / true": segments[0] / segments[1],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--preset", help="start from this preset's `arst` section")
    parser.add_argument("--every", type=int, default=7, help="run every Nth of the 60 rounds")
    options = parser.parse_args()
    if "SURGPHASE_REAL_DATA" not in os.environ:
        sys.exit("Set SURGPHASE_REAL_DATA to the folder with the real operations.")
    changes = YAML(typ="safe").load("\n".join(options.settings).replace("=", ": ")) or {}
    preset = preset_settings(options.preset)["arst"] if options.preset else {}
    settings = make_params(arst=preset | changes).arst

    rows = []
    for examples, video in rounds(options.every):
        student = train_student(examples, [], PHASES, PARAMS.student, PARAMS.seed)
        refiner = train_arst(examples, [], PHASES, settings, PARAMS.seed)
        found = predictions(student, refiner, video, PARAMS.video.fps)
        rows += [{"model": name} | scores(video.labels.numpy(), p) for name, p in found.items()]
    groups = pd.DataFrame(rows).groupby("model", sort=False)
    table = groups.mean().assign(**{"at worst": groups["segments / true"].max()})
    print(f"Means over {len(rows) // len(table)} held-out videos")
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
