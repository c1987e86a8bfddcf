import numpy as np
import pytest

from surgphase.core.timeline import Segment, Timeline
from surgphase.evaluation.confidence import accuracy_by_coverage, calibration_error, judge


@pytest.mark.parametrize("seed", range(5))
def test_scores_match_a_count_second_by_second(seed):
    random = np.random.default_rng(seed)
    true, guessed = random.integers(2, size=(2, 200))
    confidence = random.uniform(size=200)

    def timeline(phases):
        return {
            "v": Timeline(
                tuple(Segment(t, t + 1, "ab"[p], confidence[t]) for t, p in enumerate(phases))
            )
        }

    judged, right = judge(timeline(true), timeline(guessed)), true == guessed
    bins = [(confidence >= low / 10) & (confidence < (low + 1) / 10) for low in range(10)]
    expected = sum(b.mean() * abs(right[b].mean() - confidence[b].mean()) for b in bins)
    assert calibration_error(judged) == pytest.approx(expected)
    ranked = right[np.argsort(-confidence)]
    expected = [100 * ranked[:count].mean() for count in range(20, 201, 20)]
    assert accuracy_by_coverage(judged)["accuracy"].tolist() == pytest.approx(expected)
