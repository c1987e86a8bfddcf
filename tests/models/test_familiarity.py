import numpy as np
import pytest
import torch
from operations import Procedure
from scipy.spatial.distance import cdist

from surgphase.models.familiarity import FROZEN, UNLIKE, Familiarity


class Camera:
    """Like a network's, its features vary mostly in a few directions, which the subject sets."""

    def __init__(self, seed):
        self.procedure = Procedure(5, width=16, seed=seed)
        self.random = self.procedure.random
        self.axes, self.mean = self.random.normal(size=(16, 96)) / 4, self.random.normal(size=96)

    def video(self):
        x = self.procedure.usual(0.25).features().numpy() @ self.axes + self.mean
        patient = 0.15 * self.random.normal(size=96)
        return torch.tensor(x + patient + 0.3 * self.random.normal(size=x.shape)).float()


@pytest.fixture(scope="module", params=[1, 3, 5, 80])
def fitted(request):
    camera, familiarity = Camera(0), Familiarity(96)
    familiarity.fit((camera.video() for _ in range(request.param)), request.param)
    return familiarity, [camera.video() for _ in range(10)]


def test_ordinary_operations_belong(fitted):
    familiarity, videos = fitted
    outside = Camera(1).video()
    for video in videos:
        rounded = video * (1 + 0.05 * torch.randn(video.shape, generator=torch.manual_seed(0)))
        paused = torch.cat([video, video[-1:].expand(len(video), -1)])
        for each in (video, rounded, paused, torch.cat([outside, video]), video[:8], video[:1]):
            assert familiarity(each) == ""


def test_other_subjects_and_still_pictures_do_not(fitted):
    familiarity, videos = fitted
    for seed, video in enumerate(videos, 1):
        other = Camera(seed).video()
        noise = torch.randn(video.shape, generator=torch.manual_seed(seed))
        assert familiarity(other) == familiarity(other[:8]) == familiarity(noise) == UNLIKE
        assert familiarity(video[0] + 0.05 * noise) == familiarity(0 * video) == FROZEN


def test_strangeness_is_a_mahalanobis_distance():
    camera, familiarity = Camera(0), Familiarity(96)
    known, new = camera.video()[:64].double(), camera.video().double()
    familiarity.fit([known.float()], 1)
    known, new = ((x / x.norm(dim=1, keepdim=True)).numpy() for x in (known, new))
    covariance = np.cov(known.T, bias=True)
    inverse = np.linalg.inv(covariance / covariance.diagonal().mean() + np.eye(96))
    expected = cdist(new, known.mean(0)[None], "mahalanobis", VI=inverse)[:, 0] ** 2
    distances = familiarity.distance(torch.from_numpy(new)) * familiarity.limit
    np.testing.assert_allclose(distances, expected, rtol=1e-3)


@pytest.mark.parametrize("samples", [1, 2, 30])
def test_a_blank_annotated_video_gives_a_finite_model(samples):
    familiarity = Familiarity(8)
    familiarity.fit([torch.ones(samples, 8)], 1)
    assert all(each.isfinite().all() for each in familiarity.buffers())
    assert (familiarity(torch.ones(20, 8)), familiarity(torch.eye(8))) == ("", UNLIKE)
