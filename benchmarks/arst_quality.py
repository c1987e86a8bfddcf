"""ARST beside the LSTM student on cholec6, with three labelled videos.

On each fixed split, each unlabelled video is held out in turn and the teacher labels the others.
Run `python benchmarks/arst_quality.py [KEY=VALUE ...]`, where the keys are those of `arst` in
`params.yaml`. It fails if ARST is less accurate than the student, or finds more than twice the
true number of segments.
"""

import argparse
import copy
import os
import sys

import cholec6
import numpy as np
import pandas as pd
import torch
from ruamel.yaml import YAML
from sklearn.metrics import f1_score

from surgphase.admin.scaffold import preset_settings
from surgphase.config.params import make_params
from surgphase.models.arst.model import ARST
from surgphase.training.arst import train_arst
from surgphase.training.examples import Example
from surgphase.training.temporal import train_temporal

PARAMS = cholec6.PARAMS
PHASES = len(PARAMS.phases)


def rounds(hold):
    """(training examples, the held-out example). Each sample is repeated `hold` times."""
    for labelled, others in cholec6.splits(3):
        videos = [
            Example(x.repeat_interleave(hold, 0).clone, torch.from_numpy(y.repeat(hold)))
            for x, y in zip(cholec6.features(3)[labelled], cholec6.operations()[1], strict=True)
        ]
        manual = [videos[v] for v in labelled]
        teacher = train_temporal("cnn-bilstm-crf", manual, [], PHASES, PARAMS.teacher, PARAMS.seed)
        guesses = {v: torch.from_numpy(teacher.label(videos[v].features()).phases) for v in others}
        for held in others:
            pseudo = [Example(videos[v].features, guesses[v], False) for v in others if v != held]
            yield manual + pseudo, videos[held]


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
    segments = [1 + np.count_nonzero(np.diff(each)) for each in (phases, truth)]
    return {
        "accuracy": 100 * np.mean(phases == truth),
        "macro F1": 100 * f1_score(truth, phases, average="macro"),
        "segments / true": segments[0] / segments[1],
    }


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--preset", help="start from this preset's `arst` section")
    parser.add_argument("--every", type=int, default=1, help="run only every Nth of the 18 rounds")
    parser.add_argument("--hold", type=int, default=1, help="repeat each sample; 4 gives 1 fps")
    options = parser.parse_args()
    if "SURGPHASE_REAL_DATA" not in os.environ:
        print("Skipped: SURGPHASE_REAL_DATA is not set.")
        return True
    changes = YAML(typ="safe").load("\n".join(options.settings).replace("=", ": ")) or {}
    preset = preset_settings(options.preset)["arst"] if options.preset else {}
    settings = make_params(arst=preset | changes).arst

    rows = []
    for number, (examples, video) in enumerate(rounds(options.hold)):
        if number % options.every:
            continue
        student = train_temporal("cnn-lstm", examples, [], PHASES, PARAMS.student, PARAMS.seed)
        refiner = train_arst(examples, [], PHASES, settings, PARAMS.seed)
        found = predictions(student, refiner, video, PARAMS.video.fps * options.hold)
        rows += [{"model": name} | scores(video.labels.numpy(), p) for name, p in found.items()]
    groups = pd.DataFrame(rows).groupby("model", sort=False)
    table = groups.mean().assign(**{"at worst": groups["segments / true"].max()})
    print(f"Means over {len(rows) // len(table)} held-out videos")
    print(table.round(2).to_string())
    student, arst = table.iloc[0], table.iloc[1]
    met = arst["accuracy"] >= student["accuracy"] and arst["segments / true"] <= 2
    print(f"Target: {'met' if met else 'MISSED'}")
    return bool(met)


if __name__ == "__main__":
    sys.exit(not main())
