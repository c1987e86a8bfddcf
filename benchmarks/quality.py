"""The student's accuracy, and the teacher's confidence, on $SURGPHASE_REAL_DATA.

Run `python benchmarks/quality.py [PART ...]`. docs/quality.md has the method.
"""

from dataclasses import astuple

import numpy as np
import pandas as pd
import protocol
import torch
from protocol import FILMED, SETS, cell, example, labels_of, row, scores, splits, truth, videos

from surgphase.archive.operations import Operation
from surgphase.evaluation.confidence import calibration_error
from surgphase.pipeline.doubts import find_doubts
from surgphase.training.examples import folds
from surgphase.training.student import train_student
from surgphase.training.teacher import calibrate_on_folds


def student():
    """With the teacher's labels and without, its changes of phase over the truth's, and its ECE."""
    for name, each in FILMED.items():
        params, phases = each.params, len(each.params.phases)
        settings = params.student
        found, alone, changes, judged = [], [], np.zeros(2), []
        for annotated, scored in splits(name, each.sizes[-1])[::2]:
            manual = [example(name, video, truth(name)[video]) for video in annotated]
            labelled = labels_of(name, annotated)
            baseline = train_student(manual, [], phases, settings, params.seed)
            # The scored videos are left out in three turns, of the teacher's pool too.
            for held in (scored[turn::3] for turn in range(min(3, len(scored)))):
                rest = [v for v in videos(name) if v not in annotated and v not in held]
                model = protocol.trained(name, labelled, rest)
                guessed = [
                    example(name, v, model.label(name, v).phases, manual=False)
                    for v in rest[: params.student.videos]
                ]
                live = train_student(manual + guessed, [], phases, settings, params.seed)
                for video in held:
                    true, x = truth(name)[video], videos(name)[video]
                    said, sure = (each[true >= 0] for each in live.label(x))
                    found.append(scores(name, true[true >= 0], said))
                    alone.append(scores(name, true, baseline.label(x).phases))
                    true = true[true >= 0]
                    changes += [np.count_nonzero(np.diff(y[y < phases])) for y in (said, true)]
                    judged.append(judgement(sure, said == true))
        error = calibration_error(pd.concat(judged))
        row(name, cell(found), cell(alone), f"{changes[0] / changes[1]:.1f}", f"{error:.3f}")


def judgement(confidence, right):
    return pd.DataFrame({"confidence": confidence, "right": right, "seconds": 1 / len(right)})


def calibrated(name, annotated):
    """The teacher, as the stage `self_train` leaves it."""
    model = protocol.trained(name, labels_of(name, annotated))
    pool = tuple(video for video in videos(name) if video not in annotated)
    judged = [
        [(fold.label(name, v)[:2], torch.from_numpy(truth(name)[v])) for v in held]
        for kept, held in folds(annotated, SETS[name].params.sample.folds)
        for fold in [protocol.trained(name, labels_of(name, kept), pool)]
    ]
    calibrate_on_folds(model.teacher, judged)
    return model


def confidence():
    """The teacher's calibration error, and its errors in the most doubtful fifth of a video."""
    for name, each in FILMED.items():
        judged, caught, fps = [], np.zeros(2), each.params.video.fps
        for annotated, scored in splits(name, each.sizes[-1])[::2]:
            model = calibrated(name, annotated)
            for video in scored:
                true, found = truth(name)[video], model.label(name, video)
                right, seen = found.phases == true, np.zeros(len(true), bool)
                judged.append(judgement(found.confidence[true >= 0], right[true >= 0]))
                operation = Operation(video, len(true) / fps, "train", None)
                for doubt in find_doubts(found, operation, model.teacher.prior, each.params):
                    first, stop = (round(t * fps) for t in astuple(doubt)[:2])
                    seen[first : min(stop, first + len(true) // 5 - seen.sum())] = True
                wrong = ~right & (true >= 0)
                caught += (wrong & seen).sum(), wrong.sum()
        row(name, f"{calibration_error(pd.concat(judged)):.3f}", f"{caught[0] / caught[1]:.0%}")


if __name__ == "__main__":
    protocol.run_parts(__doc__, student, confidence)
