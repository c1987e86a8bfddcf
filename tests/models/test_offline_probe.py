import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression
from surgphase.models.offline_probe import WHITENING, Statistics, Whitened


def whitened(rows, inside=None):
    inside = torch.ones(len(rows), dtype=torch.bool) if inside is None else inside
    return Whitened(torch.tensor(rows, dtype=torch.float32), inside)


@pytest.mark.parametrize("samples", [8, 40])
def test_whitening_ignores_an_offset_and_outside_views(samples):
    rows = np.random.default_rng(0).normal(size=(samples, 12)) * np.arange(1, 13)
    x = rows - rows.mean(0)
    x *= 12**0.5 / np.linalg.norm(x, axis=1, keepdims=True)
    left, sizes, right = np.linalg.svd(x - x.mean(0), full_matrices=False)
    expected = left * (sizes / np.sqrt(1 + sizes**2 / samples / WHITENING)) @ right
    video = whitened(np.r_[rows + 30, np.full((2, 12), 99)], torch.arange(samples + 2) < samples)
    np.testing.assert_allclose(
        video.project(torch.eye(12)), np.r_[expected, np.zeros((2, 12))], atol=1e-3
    )


def test_prototypes_are_a_regression_with_an_offset_for_each_video():
    random, total, rows = np.random.default_rng(0), 0, []
    for number, phases in enumerate([[0, 1], [1, 2], [0, 1, 2]]):
        labels = np.repeat(phases, random.integers(5, 30, len(phases)))
        video = whitened(random.normal(size=(len(labels), 6)))
        total += Statistics.of(video, torch.eye(3)[labels], 10.0, 1.0).packed
        x = video.project(torch.eye(6)).numpy()
        for k in phases:
            count = (labels == k).sum()
            design = np.r_[np.eye(3)[k], np.eye(3)[number]]
            rows.append((design, x[labels == k].mean(0), count / (count + 10)))
    effects = LinearRegression().fit(*map(np.array, zip(*rows, strict=True))).coef_.T[:3]
    prototypes, _ = Statistics(total).directions(torch.ones(3, dtype=torch.bool))
    np.testing.assert_allclose(prototypes, effects - effects.mean(0), atol=1e-3)
