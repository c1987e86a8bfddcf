import numpy as np
import pytest

from surgphase.pipeline.pseudo_labels import likely_stretches

PHASES = ["a", "b", "c"]


def spans(belief, guessed=None):
    guessed = np.ones(len(belief), bool) if guessed is None else guessed
    found = likely_stretches(belief.astype(np.float32), guessed, PHASES, 1, 1)
    return [(each.phase, each.start, each.end) for each in found]


def test_a_margin_is_as_wide_as_its_boundary_is_unsure():
    belief = np.eye(4)[np.repeat([0, 1, 2], [300, 400, 300])]
    belief[600:800] = [0, 0.5, 0.5, 0]
    # A belief of 1 is carried 5 * ln(200) = 26.5 samples, and one of a half 5 * ln(100) = 23.03.
    assert spans(belief) == [("a", 0, 326), ("b", 274, 823), ("c", 577, 1000)]
    assert spans(belief, np.arange(1000) >= 700) == [("b", 700, 823), ("c", 700, 1000)]
    assert spans(belief, np.zeros(1000, bool)) == []


@pytest.mark.parametrize("seed", range(3))
def test_however_unsure_they_are_under_twice_the_operation_in_all(seed):
    belief = np.c_[np.random.default_rng(seed).dirichlet([1, 1, 1], 200), np.zeros(200)]
    assert 370 < sum(end - start for _, start, end in spans(belief)) <= 380
