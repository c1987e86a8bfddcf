from itertools import groupby

import numpy as np
import pytest
from sklearn import metrics as sk

from surgphase.core.timeline import Segment, Timeline
from surgphase.evaluation.metrics import NO_PREDICTION, OVERLAPS, score

PHASES = list("abcde")


def runs(samples):
    found, start = [], 0
    for phase, run in groupby(samples):
        end = start + len(list(run))
        found += [(start, end, phase)] if phase >= 0 else []
        start = end
    return found


def timeline(samples, rate=29.97):
    return Timeline(tuple(Segment(a / rate, b / rate, PHASES[p]) for a, b, p in runs(samples)))


def edit(first, second):
    row = list(range(len(second) + 1))
    for i, a in enumerate(first, 1):
        above, row = row, [i]
        for j, b in enumerate(second):
            row.append(min(above[j + 1] + 1, row[j] + 1, above[j] + (a[2] != b[2])))
    return 1 - row[-1] / max(len(first), len(second))


def hits(true, guessed, least):
    hit = set()
    for start, end, phase in guessed:
        overlaps = [
            (p == phase) * (min(b, end) - max(a, start)) / (max(b, end) - min(a, start))
            for a, b, p in true
        ]
        if max(overlaps) >= least:
            hit.add(np.argmax(overlaps))
    return len(hit)


@pytest.mark.parametrize("seed", range(8))
def test_scores_match_scikit_learn_and_brute_force(seed):
    rng = np.random.default_rng(seed)
    samples = {
        name: [
            np.repeat(rng.integers(-1, top, 100), rng.integers(1, longest, 100))[:100]
            for top, longest in ((4, 25), (5, 9))
        ]
        for name in "xyz"
    }
    truth, predicted = ({n: timeline(pair[side]) for n, pair in samples.items()} for side in (0, 1))
    scores = score(truth, predicted, PHASES)

    expected, found, count = [], np.zeros(3), 0
    for true, guess in samples.values():
        true, guess = true[true >= 0], guess[true >= 0]
        macro = {"labels": np.unique(true), "average": "macro", "zero_division": 0}
        either = macro | {"labels": np.union1d(true, guess[guess >= 0])}
        expected.append(
            [
                sk.accuracy_score(true, guess),
                *sk.precision_recall_fscore_support(true, guess, **macro)[:3],
                sk.jaccard_score(true, guess, **macro),
                edit(runs(true), runs(guess)),
                sk.f1_score(true, guess, **either),
            ]
        )
        found += [hits(runs(true), runs(guess), least) for least in OVERLAPS.values()]
        count += len(runs(true)) + len(runs(guess))
    expected = 100 * np.array(expected)
    keys = ["accuracy", "precision", "recall", "f1", "jaccard", "edit"]
    assert scores.by_video[[*keys, "macro_f1"]].to_numpy() == pytest.approx(expected)
    means = [*expected.mean(axis=0)[:6], *(200 * found / count)]
    assert scores.summary == pytest.approx(dict(zip([*keys, *OVERLAPS], means, strict=True)))
    assert [scores.deviation[k] for k in keys] == pytest.approx(expected.std(axis=0, ddof=1)[:6])


def test_a_video_without_a_prediction_is_wrong_throughout():
    truth = {"x": timeline([0, 0, 1, -1], 1), "y": timeline([1, 1, 1], 1)}
    scores = score(truth, {"x": timeline([0, 1, 1, 2], 1)}, PHASES)
    assert scores.by_video["accuracy"].tolist() == pytest.approx([200 / 3, 0])
    assert scores.confusion.to_numpy().tolist() == [
        ["a", "a", 1],
        ["a", "b", 1],
        ["b", "b", 1],
        ["b", NO_PREDICTION, 3],
    ]
    assert scores.by_phase[["phase", "videos", "seconds", "recall"]].to_numpy().tolist() == [
        ["a", 1, 2, 50],
        ["b", 2, 4, 50],
    ]
