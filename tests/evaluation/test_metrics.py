from itertools import groupby

import numpy as np
import pytest
from sklearn import metrics as sk

from surgphase.core.timeline import NO_OPERATION, Segment, Timeline
from surgphase.evaluation.metrics import NO_PREDICTION, OVERLAPS, evaluate, score
from surgphase.evaluation.plots import draw_plots

PHASES = list("abcde")
IDLE = len(PHASES)


def runs(samples):
    found, start = [], 0
    for phase, run in groupby(samples):
        end = start + len(list(run))
        found += [(start, end, phase)] if phase >= 0 else []
        start = end
    return found


def timeline(samples, rate=29.97):
    names = [*PHASES, NO_OPERATION]
    return Timeline.of(Segment(a / rate, b / rate, names[p]) for a, b, p in runs(samples))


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
@pytest.mark.parametrize("idle", [False, True])
def test_scores_match_scikit_learn_and_brute_force(seed, idle):
    rng = np.random.default_rng(seed)
    samples = {
        name: [
            np.repeat(rng.integers(-1, top, 100), rng.integers(1, longest, 100))[:100]
            for top, longest in ((4, 25), (5, 9))
        ]
        for name in "xyz"
    }
    for true, _ in samples.values():
        true[true == 3] = IDLE if idle else 3
    truth, predicted = ({n: timeline(pair[side]) for n, pair in samples.items()} for side in (0, 1))
    scores = score(truth, predicted, PHASES)

    expected, found, count, false_phase = [], np.zeros(3), 0, []
    for true, guess in samples.values():
        true, guess = true[true >= 0], guess[true >= 0]
        false_phase += (guess[true == IDLE] >= 0).tolist()
        true = np.where(true == IDLE, -1, true)
        either_has_one = (true >= 0) | (guess >= 0)
        macro = {"labels": np.unique(true[true >= 0]), "average": "macro", "zero_division": 0}
        either = macro | {"labels": np.union1d(true[true >= 0], guess[guess >= 0])}
        expected.append(
            [
                sk.accuracy_score(true, guess, sample_weight=either_has_one),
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
    summary = dict(zip([*keys, *OVERLAPS], means, strict=True))
    summary |= {"false_phase": 100 * np.mean(false_phase)} if idle else {}
    assert scores.summary == pytest.approx(summary)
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


def test_padding_costs_if_it_gets_a_phase_and_never_earns():
    operation, guess = [0, 0, 1, 1], [0, 1, 1, 1]
    clean = score({"x": timeline(operation, 1)}, {"x": timeline(guess, 1)}, PHASES)
    truth = {"x": timeline([IDLE] * 4 + operation + [-1], 1)}
    right = score(truth, {"x": timeline([-1] * 4 + guess, 1)}, PHASES)
    assert right.summary == clean.summary | {"false_phase": 0}
    wrong = score(truth, {"x": timeline([-1, 0, 0, 0, *guess, 1], 1)}, PHASES)
    assert wrong.summary["accuracy"] == pytest.approx(100 * 3 / 7)
    assert (wrong.summary["false_phase"], wrong.unscored, right.unscored) == (75, 1, 0)
    assert wrong.by_video[["seconds", "false_phase_seconds"]].to_numpy().tolist() == [[4, 3]]
    assert wrong.confusion.to_numpy().tolist()[-2:] == [
        [NO_OPERATION, "a", 3],
        [NO_OPERATION, NO_PREDICTION, 1],
    ]


def test_a_recording_without_an_operation_counts_only_for_false_phase():
    truth = {"x": timeline([0, 0]), "blank": timeline([IDLE] * 4)}
    scores = score(truth, {"x": timeline([0, 0]), "blank": timeline([1, -1])}, PHASES)
    assert scores.summary["accuracy"] == 100
    assert scores.summary["false_phase"] == pytest.approx(25)


@pytest.mark.parametrize(("guess", "accuracy"), [([-1], 0), ([0, -1, 0, -1, 1], 50)])
def test_predictions_may_be_empty_or_have_gaps(guess, accuracy):
    result = evaluate({"x": timeline([IDLE, IDLE, 0, 0, 1])}, {"x": timeline(guess)}, PHASES)
    assert np.isfinite(list(result.summary.values())).all()
    assert result.summary["accuracy"] == accuracy
    assert result.scored().coverage[-1] == pytest.approx((100, accuracy))
    assert "confusion-teacher.png" in draw_plots({"teacher": result}, PHASES, {})


@pytest.mark.parametrize("seed", range(5))
def test_kappa_is_scikit_learns_and_durations_are_sums(seed):
    true, said = np.random.default_rng(seed).integers(0, 4, (2, 12)).repeat([3, 5, 8] * 4, axis=1)
    found = score({"a": timeline(true, 1)}, {"a": timeline(said, 1)}, PHASES)
    assert found.by_video["kappa"][0] == pytest.approx(sk.cohen_kappa_score(true, said))
    gaps = np.bincount(said, minlength=4) - np.bincount(true, minlength=4)
    assert found.by_video["duration_error"][0] == pytest.approx(abs(gaps[[*{*true, *said}]]).mean())
    assert found.by_phase["duration_bias"].tolist() == gaps[np.unique(true)].tolist()


def test_a_boundary_is_matched_to_the_nearest_change_into_its_phase():
    true = np.repeat([0, 1, 2, 3], [10, 10, 10, 10])
    said = np.repeat([0, 1, 0, 1, 3], [2, 1, 10, 12, 15])
    [row] = score({"a": timeline(true, 1)}, {"a": timeline(said, 1)}, PHASES).by_video.itertuples()
    assert (row.boundary_error, row.missed_boundaries) == ((3 + 5) / 2, 1)
