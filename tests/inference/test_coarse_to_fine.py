import numpy as np
import pytest
import torch

from surgphase.inference.coarse_to_fine import Sampled, filled, fine_samples
from surgphase.video.sampling import Sample

LOOKS = torch.eye(32)  # The first three are phases, and the last is a view outside the body.


def operation(seed):
    """What each of 2,000 samples shows, and its features."""
    random = np.random.default_rng(seed)
    changes, away = random.integers([300, 1200], [800, 1700]), random.integers(850, 1100)
    shows = changes.searchsorted(np.arange(2000), "right")
    shows[away : away + 25] = 31
    x = 2 * LOOKS[3] + LOOKS[shows] + torch.tensor(random.normal(0, 0.15, (2000, 32))).float()
    x[shows == 31] -= 2 * LOOKS[3]
    return shows, x


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("fps", [1, 2.5])
def test_changes_and_outside_views_get_their_true_edges_from_a_fifth_of_the_samples(seed, fps):
    shows, x = operation(seed)
    keyframes = np.r_[0, np.arange(3.3, 1999, 10), 1999]
    coarse = Sampled(keyframes / fps, [x[keyframes.astype(int)]])
    numbers = fine_samples(coarse, fps)
    [rows] = filled([coarse, Sampled(np.array(numbers) / fps, [x[numbers]])], 2000 / fps, fps)
    assert len(keyframes) + len(numbers) < 400
    assert shows[(rows[:, None] == x).all(2).int().argmax(1)].tolist() == shows.tolist()


def test_each_row_is_that_of_the_nearest_picture():
    random = np.random.default_rng(0)
    times = [np.sort(random.uniform(0, 50, count)) for count in (9, 0, 4)]
    [rows] = filled([Sampled(t, [torch.tensor(t)[:, None]]) for t in times], 49.7, 2)
    nearest = [min(np.concatenate(times), key=lambda t: abs(t - k / 2)) for k in range(100)]
    assert rows[:, 0].tolist() == nearest


@pytest.mark.parametrize("count", [1, 2, 30])
def test_a_video_in_which_nothing_moves_needs_no_fine_pass(count):
    still = Sampled(10.0 * np.arange(count), [torch.ones(count, 32)])
    assert fine_samples(still, 1) == []


def test_a_picture_that_stays_is_embedded_once():
    seen = []

    def embedder(jpegs):
        seen.extend(jpegs)
        return [torch.tensor([[float(each)] for each in seen])]

    times, [rows] = Sampled.of(map(Sample, range(5), [b"1", b"1", b"2", b"1", b"1"]), embedder)
    assert seen == [b"1", b"2", b"1"]
    assert (times.tolist(), rows[:, 0].tolist()) == ([0, 1, 2, 3, 4], [1, 1, 2, 1, 1])
