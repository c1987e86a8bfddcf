import random

import numpy as np
import pytest

from surgphase.archive.minisets import annotate_first, choose_miniset
from surgphase.errors import UserError


def pool(count):
    minutes = random.Random(count).sample(range(10, 200), count)
    return {f"video{index:02}": 60.0 * length for index, length in enumerate(minutes)}


def strata(durations, names):
    edges = np.quantile(list(durations.values()), [0.25, 0.75])
    return np.bincount(np.digitize([durations[n] for n in names], edges), minlength=3).tolist()


@pytest.mark.parametrize(
    ("size", "expected"),
    [(1, [0, 1, 0]), (3, [1, 1, 1]), (5, [1, 3, 1]), (10, [2, 6, 2]), (20, [4, 12, 4])],
)
def test_the_papers_sets_follow_the_quartiles(size, expected):
    durations = pool(80)
    for repeat in range(3):
        assert strata(durations, choose_miniset(durations, size, repeat, seed=7)) == expected


@pytest.mark.parametrize("count", range(1, 18))
def test_every_size_that_fits_gives_full_disjoint_repeats(count):
    durations = pool(count)
    for size in range(1, count + 1):
        sets = [choose_miniset(durations, size, repeat, 1) for repeat in range(count // size)]
        assert {len(names) for names in sets} == {size}
        assert len(set().union(*sets)) == size * len(sets)
        with pytest.raises(UserError, match=f"there are {count}"):
            choose_miniset(durations, size, count // size, 1)


def test_single_videos_reach_the_extremes_last():
    durations = pool(12)
    order = [choose_miniset(durations, 1, repeat, 0)[0] for repeat in range(12)]
    assert strata(durations, order[:6]) == [0, 6, 0]
    assert {durations[n] for n in order[-2:]} == {min(durations.values()), max(durations.values())}


def test_only_the_seed_changes_the_choice():
    durations = dict.fromkeys(pool(40), 600.0)
    chosen = choose_miniset(durations, 5, 1, seed=0)
    assert choose_miniset(dict(reversed(durations.items())), 5, 1, seed=0) == chosen
    assert choose_miniset(durations, 5, 1, seed=1) != chosen


def test_renaming_keeps_the_choice():
    durations = pool(40)
    renamed = {name[::-1]: duration for name, duration in durations.items()}
    chosen = choose_miniset(renamed, 5, 0, 0)
    assert sorted(name[::-1] for name in chosen) == choose_miniset(durations, 5, 0, 0)


def test_annotate_first():
    whole = {f"case{minutes}": 60.0 * minutes for minutes in range(30, 50)}
    others = {f"clip{n}": 30.0 + 10 * n for n in range(40)} | {"all day": 8 * 3600.0}
    for seed in range(10):
        first = annotate_first(whole | others, seed)
        assert set(first) <= whole.keys() and strata(whole, first) == [1, 3, 1]
    assert annotate_first({"a": 2000, "b": 2500, "excerpt": 600}, 0) == ["a", "b"]
    assert annotate_first({}, 0) == []
