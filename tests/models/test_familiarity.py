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

    def video(self, patients=0.15):
        x = self.procedure.usual(0.25).features().numpy() @ self.axes + self.mean
        patient = patients * self.random.normal(size=96)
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
            assert familiarity(each) == "", len(each)


def test_other_subjects_and_still_pictures_do_not(fitted):
    familiarity, videos = fitted
    for seed, video in enumerate(videos, 1):
        other = Camera(seed).video()
        noise = torch.randn(video.shape, generator=torch.manual_seed(seed))
        assert familiarity(other) == familiarity(other[:8]) == familiarity(noise) == UNLIKE
        assert familiarity(video[0] + 0.05 * noise) == familiarity(0 * video) == FROZEN


def test_outside_views_stay_out_of_the_verdict(fitted):
    familiarity, [video, *_] = fitted
    drapes, other = Camera(1).video().repeat(20, 1), Camera(2).video()
    outside = torch.arange(len(drapes) + len(video)) < len(drapes)
    assert familiarity(torch.cat([drapes, video])) == UNLIKE
    assert familiarity(torch.cat([drapes, video]), outside) == ""
    blank = torch.cat([drapes, video[:1].expand_as(video)])
    assert familiarity(blank, outside) == FROZEN
    everywhere = torch.ones(len(other), dtype=torch.bool)
    assert familiarity(other, everywhere) == UNLIKE
    assert familiarity(0 * other, everywhere) == FROZEN


def test_where_patients_look_alike_a_clip_gets_less_room_than_an_operation():
    camera, familiarity = Camera(0), Familiarity(96)
    *annotated, video = (camera.video(patients=0) for _ in range(4))
    familiarity.fit(annotated, 3)
    tower = torch.randn(96, generator=torch.manual_seed(0))
    shifted = (video + size * tower for size in np.linspace(0, 1, 200))
    video = next(each for each in shifted if familiarity.distance(each).quantile(0.1) > 0.93)
    assert familiarity(video) == ""
    assert familiarity(video[:: len(video) // 6]) == UNLIKE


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
