"""The student's accuracy, and how well a run estimates its own, on $SURGPHASE_REAL_DATA.

Run `python benchmarks/quality.py [PART ...]`. docs/quality.md has the method.
"""

from dataclasses import astuple
from itertools import chain

import numpy as np
import pandas as pd
import protocol
import torch
from protocol import FILMED, SETS, cell, example, labels_of, row, scores, splits, truth, videos

from surgphase.archive.operations import Entry, Operation
from surgphase.evaluation.confidence import calibration_error
from surgphase.pipeline.doubts import find_doubts
from surgphase.pipeline.estimate import DOUBTFUL, find_cases, with_estimate
from surgphase.pipeline.manifests import Labelled
from surgphase.pipeline.timelines import as_timeline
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


def as_run(name, annotated, scored):
    """What `self_train` and `pseudo_label` make of a split, and each scored video's posterior."""
    params, labels = SETS[name].params, truth(name)
    model = protocol.trained(name, labels_of(name, annotated))
    pool = tuple(video for video in videos(name) if video not in annotated)
    parts = folds(annotated, params.sample.folds)
    judged = [
        [(fold.label(name, v)[:2], torch.from_numpy(labels[v])) for v in held]
        for kept, held in parts
        for fold in [protocol.trained(name, labels_of(name, kept), pool)]
    ]
    calibrated = calibrate_on_folds(model.teacher, judged)
    unseen = dict(zip(chain(*(held for _, held in parts)), chain(*calibrated), strict=True))
    labelled, posteriors = [], {video: model.label(name, video) for video in scored}
    for video in (*unseen, *scored):
        said = protocol.timelines(name)[video] if video in unseen else None
        operation = Operation(video, len(labels[video]) / params.video.fps, "train", said)
        entry = Entry(video, (), operation)
        if said:
            guessed = as_timeline(unseen[video], operation, params, "teacher")
            labelled.append(Labelled(entry, said, [], "", unseen=guessed))
        else:
            guessed = as_timeline(posteriors[video][:2], operation, params, "teacher")
            cases = find_cases(posteriors[video], guessed, params.video.fps, unfamiliar=False)
            labelled.append(Labelled(entry, guessed, [], "", cases))
    labelled, archive = with_estimate(labelled)
    return archive, labelled[len(unseen) :], posteriors, model.teacher.prior


def estimate():
    """The estimate's mean error and its interval's hits, ECE, and errors in the doubtful fifth."""
    every = []
    for name, each in FILMED.items():
        for size in each.sizes[1:]:
            gaps, hits, judged, caught = [], [], [], np.zeros(2)
            for annotated, scored in splits(name, size)[::2]:
                archive, labelled, posteriors, prior = as_run(name, annotated, scored)
                accuracies = []
                for video in labelled:
                    true, found = truth(name)[video.entry.name], posteriors[video.entry.name]
                    accuracies.append(scores(name, true, found.phases)[0])
                    expected = np.mean([case.expected_accuracy for case in video.cases])
                    every.append((name, expected, accuracies[-1]))
                    right, seen = found.phases == true, np.zeros(len(true), bool)
                    judged.append(judgement(found.confidence[true >= 0], right[true >= 0]))
                    for doubt in find_doubts(found, video.entry.operation, prior, each.params):
                        first, stop = (round(t * each.params.video.fps) for t in astuple(doubt)[:2])
                        seen[first : min(stop, first + len(true) // 5 - seen.sum())] = True
                    wrong = ~right & (true >= 0)
                    caught += (wrong & seen).sum(), wrong.sum()
                gaps.append(abs(archive.accuracy - np.mean(accuracies)))
                hits.append(archive.low <= np.mean(accuracies) <= archive.high)
            shown = f"{np.mean(gaps):.1f} ({max(gaps):.1f})", f"{sum(hits)} of {len(hits)}"
            error = f"{calibration_error(pd.concat(judged)):.3f}"
            row(name, size, *shown, error, f"{caught[0] / caught[1]:.0%}")
    table = pd.DataFrame(every, columns=["set", "expected", "true"])
    print(f"Correlation: {table.expected.corr(table.true):.2f}, and within each set:")
    print({name: round(t.expected.corr(t.true), 2) for name, t in table.groupby("set")})
    print(pd.crosstab(table.expected < DOUBTFUL, table.true < DOUBTFUL))


if __name__ == "__main__":
    protocol.run_parts(__doc__, student, estimate)
