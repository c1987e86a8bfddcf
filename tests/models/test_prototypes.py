import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power
from sklearn.linear_model import LinearRegression

from surgphase.models.prototypes import solve, statistics, whiten

SEEN = torch.ones(3, dtype=torch.bool)


def whitened(rows):
    return whiten(torch.tensor(rows, dtype=torch.float32), shrinkage=0.1)


@pytest.mark.parametrize("samples", [8, 40])
def test_whitening_is_zca_whatever_the_offset_and_the_scale(samples):
    rows = np.random.default_rng(0).normal(size=(samples, 12)) * np.arange(1, 13)
    expected = []
    for x in (rows, np.gradient(rows, axis=0)):
        covariance = np.cov(x.T, bias=True)
        covariance += 0.1 * covariance.diagonal().mean() * np.eye(12)
        expected.append((x - x.mean(0)) @ fractional_matrix_power(covariance, -0.5))
    np.testing.assert_allclose(whitened(7 * rows + 30).whitened, np.hstack(expected), atol=1e-3)


def test_contrasts_are_a_regression_with_an_offset_for_each_video():
    random, total, rows = np.random.default_rng(0), 0, []
    for number, phases in enumerate([[0, 1], [1, 2], [0, 1, 2]]):
        labels = np.repeat(phases, random.integers(5, 30, len(phases)))
        video = whitened(random.normal(size=(len(labels), 6)))
        total += statistics(video, torch.eye(3)[labels], 10.0, 1.0)
        for k in phases:
            count = (labels == k).sum()
            design = np.r_[np.eye(3)[k], np.eye(3)[number]]
            rows.append((design, video.whitened.numpy()[labels == k].mean(0), count / (count + 10)))
    effects = LinearRegression().fit(*map(np.array, zip(*rows, strict=True))).coef_.T[:3]
    np.testing.assert_allclose(
        solve(total, 6, SEEN).contrasts, effects - effects.mean(0), atol=1e-3
    )


def test_a_trend_counts_as_far_as_videos_agree_on_it():
    video = whitened(np.random.default_rng(0).normal(size=(30, 6)))
    backwards = video._replace(whitened=video.whitened.flip(0))

    def length(*videos):
        total = sum(statistics(each, torch.eye(3)[[0] * 30], 10.0, 1.0) for each in videos)
        return float(solve(total, 6, SEEN).trends[0].norm())

    assert length(video) == pytest.approx(0, abs=0.01)
    assert length(video, video, backwards) == 0
    assert length(*[video] * 4) == pytest.approx(0.75**0.5, abs=1e-4)
