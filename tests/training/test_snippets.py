from collections import Counter

import numpy as np
import pytest

from surgphase.training.cnn import Footage, pool_snippets


def video(index, known):
    labels = np.where(np.arange(100) < known, np.arange(100) % 7, -1)
    return Footage(lambda sample: (index, sample), labels)


def datasets(videos, group):
    own = [videos[i] for i in group]
    return Counter(
        (v.jpeg(t), label) for v in own for t, label in enumerate(v.labels) if label >= 0
    )


@pytest.mark.parametrize(("snippets", "turns"), [([], 3), ([2], 3), ([30, 30], 3), ([30] * 7, 5)])
def test_snippets_take_the_turns_that_they_are_worth_and_leak_nothing(snippets, turns):
    videos = [video(i, known) for i, known in enumerate([100, 90, 10, *snippets])]
    everything = range(len(videos))
    groups = [everything, *([i for i in everything if i != held] for held in range(3))]
    pooled, regrouped = pool_snippets(videos, groups)
    assert len(pooled) == turns
    assert datasets(pooled, regrouped[0]) == datasets(videos, everything)
    for before, after in zip(groups, regrouped, strict=True):
        assert datasets(videos, set(before) & {0, 1, 2}) <= datasets(pooled, after)
        assert datasets(pooled, after) <= datasets(videos, before)
