"""Label quality on the real operations of $SURGPHASE_REAL_DATA. docs/quality.md has the method.

Run `python benchmarks/quality.py [PART ...]`. Only `teacher` trains the biLSTM: it takes most of
the time, and `ingredients` shows what it adds.
"""

import argparse
import contextlib
import io
import os
import sys
from dataclasses import astuple
from functools import cache
from itertools import chain
from unittest.mock import patch

import numpy as np
import pandas as pd
import protocol
import torch
from protocol import SETS, example, scores, splits, truth, videos

from surgphase.archive.operations import Entry, Operation
from surgphase.evaluation.confidence import calibration_error
from surgphase.models import offline_probe, priors
from surgphase.pipeline.doubts import find_doubts
from surgphase.pipeline.estimate import DOUBTFUL, find_cases, with_estimate
from surgphase.pipeline.manifests import Labelled
from surgphase.pipeline.timelines import as_timeline
from surgphase.training.examples import folds
from surgphase.training.teacher import calibrate_on_folds
from surgphase.training.temporal import train_temporal


@cache
def taught(name, annotated):
    return protocol.trained(name, {video: truth(name)[video] for video in annotated}, steps=0)


def posterior(name, model, video):
    teacher, added = model
    return teacher.posterior(videos(name)[video], None, added.get(video, 0.0))


def pairs(name, size, train, every=1):
    """The scores of each (split, video). `train` takes the split's labels by video."""
    for annotated, scored in splits(name, size)[::every]:
        model = train({video: truth(name)[video] for video in annotated})
        yield from (scores(name, truth(name)[v], posterior(name, model, v).phases) for v in scored)


def cell(found):
    accuracy, f1 = np.array(list(found)).T
    worst = f"{accuracy.min():.0f}; {(accuracy < 60).mean():.0%}"
    return f"{accuracy.mean():.1f} / {f1.mean():.1f} ({worst})"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def teacher():
    """Accuracy / macro F1 (worst pair; pairs under 60%), by the videos annotated."""
    for name, each in SETS.items():
        found = (pairs(name, n, lambda y, s=name: protocol.trained(s, y)) for n in each.sizes)
        row(name, *map(cell, found))


def ingredients():
    """With two annotated videos, each row without one thing."""

    def without(title, *change, **options):
        def train(name):
            return lambda labels: protocol.trained(name, labels, **{"steps": 0} | options)

        with patch.object(*change) if change else contextlib.nullcontext():
            row(title, *(cell(pairs(name, 2, train(name))) for name in SETS))

    without("the biLSTM")
    without("and the pool", pool=[])
    without("and whitening", offline_probe, "WHITENING", 1e6)
    without("and saturation", priors, "SATURATION", 1e6)
    without("and durations", priors, "SPREAD", 10.0)
    without("and trends", offline_probe, "TREND", 0.0)


def pool():
    """With two annotated videos, by the pool's size."""
    for name, sizes in {"surgeons": (0, 2, 4, 8), "knots": (0, 2, 4, 8, 16, 28)}.items():
        for size in sizes:
            found = []
            for seed, (annotated, scored) in enumerate(splits(name, 2)):
                others = [v for v in videos(name) if v not in annotated]
                chosen = np.random.default_rng(seed).permutation(others)[:size].tolist()
                labels = {video: truth(name)[video] for video in annotated}
                model = protocol.trained(name, labels, chosen, steps=0)
                found += [
                    scores(name, truth(name)[v], posterior(name, model, v).phases) for v in scored
                ]
            row(name, size, cell(found))


def moments():
    """From the one moment in each phase that the surgeon picked."""
    clicks = pd.read_csv(protocol.root() / "cholec6/surgeon-clicks.csv").query("surgeon == 2")
    params, marked = protocol.CHOLEC, {v: np.full_like(y, -1) for v, y in truth("surgeons").items()}
    for video, _, time, phase in clicks.itertuples(index=False):
        marked[video][int(time * params.video.fps)] = params.phases.index(phase)

    def train(labels):
        return protocol.trained("surgeons", {video: marked[video] for video in labels}, steps=0)

    row("surgeons", *(cell(pairs("surgeons", size, train)) for size in (1, 2, 3)))


def clicks():
    """After 0, 3, 5 and 10 clicks on the middle of the longest wrong stretch: mean (worst)."""
    for size in (1, 3):
        found = []
        for annotated, scored in splits("surgeons", size):
            model, added = taught("surgeons", annotated)
            for video in scored:
                true = truth("surgeons")[video]
                encoding = model.encode(videos("surgeons")[video], None, added[video])
                known = torch.full((len(true),), -1)
                found.append([])
                for _ in range(11):
                    wrong = (model.decode(encoding, known).phases != true) & (true >= 0)
                    found[-1].append(100 - 100 * wrong[true >= 0].mean())
                    edges = np.flatnonzero(np.diff(wrong, prepend=False, append=False))
                    if len(edges := edges.reshape(-1, 2)):
                        middle = edges[np.diff(edges).argmax()].sum() // 2
                        known[middle] = int(true[middle])
        row(size, *(f"{c.mean():.1f} ({c.min():.0f})" for c in np.array(found).T[[0, 3, 5, 10]]))


def student(kind="cnn-lstm"):
    """With the teacher's labels and without, its changes of phase over the truth's, and its ECE."""
    for name, each in SETS.items():
        params, phases = each.params, len(each.params.phases)
        settings = params.student.model_copy(update={"steps": 0})
        found, alone, changes, judged = [], [], np.zeros(2), []
        for annotated, scored in splits(name, each.sizes[-1]):
            manual = [example(name, video, truth(name)[video]) for video in annotated]
            labelled = {v: truth(name)[v] for v in annotated}
            baseline = train_temporal(kind, manual, [], phases, settings, params.seed)
            # The scored videos are left out in three turns, of the teacher's pool too.
            for held in (scored[turn::3] for turn in range(min(3, len(scored)))):
                rest = [v for v in videos(name) if v not in annotated and v not in held]
                model = protocol.trained(name, labelled, rest, steps=0)
                guessed = [
                    example(name, v, posterior(name, model, v).phases, manual=False)
                    for v in rest[: params.student.videos]
                ]
                live = train_temporal(kind, manual + guessed, [], phases, settings, params.seed)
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
    model = protocol.trained(name, {video: labels[video] for video in annotated}, steps=0)
    parts = folds(annotated, params.sample.folds)
    judged = [
        [
            (posterior(name, taught(name, tuple(kept)), v)[:2], torch.from_numpy(labels[v]))
            for v in held
        ]
        for kept, held in parts
    ]
    calibrated = calibrate_on_folds(model[0], judged)
    unseen = dict(zip(chain(*(held for _, held in parts)), chain(*calibrated), strict=True))
    labelled, posteriors = [], {video: posterior(name, model, video) for video in scored}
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
    return archive, labelled[len(unseen) :], posteriors, model[0].probe.prior


def estimate():
    """The estimate's mean error and its interval's hits, ECE, and errors in the doubtful fifth."""
    every = []
    for name, each in SETS.items():
        for size in each.sizes[1:]:
            gaps, hits, judged, caught = [], [], [], np.zeros(2)
            for annotated, scored in splits(name, size):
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


PARTS = {f.__name__: f for f in (teacher, ingredients, pool, moments, clicks, student, estimate)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    chosen = [PARTS[name] for name in parser.parse_args().parts]
    if not os.environ.get("SURGPHASE_REAL_DATA"):
        sys.exit("Set SURGPHASE_REAL_DATA to the folder with the real operations.")
    for part in chosen:
        print(f"\n{part.__name__}: {part.__doc__}")
        with contextlib.redirect_stderr(io.StringIO()):
            part()
