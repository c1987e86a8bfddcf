import numpy as np
import pytest
import torch
from operations import Procedure, accuracy, example
from sklearn.linear_model import LogisticRegression

from surgphase.config.params import make_params
from surgphase.training import calibration
from surgphase.training.examples import folds
from surgphase.training.teacher import calibrate_on_folds, learn_from_pool, train_teacher

SETTINGS = make_params(teacher={"steps": 2}).teacher


def teacher_of(videos, base=None):
    return train_teacher(videos, [], 5, SETTINGS, 0, base=base)


@pytest.fixture(scope="module")
def videos():
    procedure = Procedure(5, signal=1.6, width=128)
    return [procedure.usual(0.25) for _ in range(37)]


def test_the_pool_pays_and_its_labels_are_not_read(videos):
    annotated, pool, new = videos[:1], videos[1:17], videos[17:]
    alone, taught, misled = (teacher_of(annotated) for _ in range(3))
    learn_from_pool(taught, annotated, pool, 3)
    learn_from_pool(misled, annotated, [example(v.features(), v.labels.flip(0)) for v in pool], 3)
    assert 1 - accuracy(taught, new) < 0.6 * (1 - accuracy(alone, new))
    torch.testing.assert_close(taught.state_dict(), misled.state_dict(), rtol=0, atol=0)


def test_a_video_of_the_pool_is_no_surer_than_a_new_one(videos):
    teacher = teacher_of(videos[:1])
    added = learn_from_pool(teacher, videos[:1], videos[1:5], 3)[1:]

    def doubt(*arguments):
        return 1 - teacher.posterior(*arguments).confidence.mean()

    new = np.mean([doubt(each.features()) for each in videos[5:]])
    pool = [(each.features(), None, own) for each, own in zip(videos[1:5], added, strict=True)]
    assert np.mean([doubt(*each) for each in pool]) > 0.85 * new
    assert np.mean([doubt(features) for features, *_ in pool]) < 0.85 * new


def test_an_unfamiliar_video_teaches_nothing(videos):
    with_it, without = teacher_of(videos[:2]), teacher_of(videos[:2])
    frozen = example(videos[2].features()[:1].repeat(150, 1), np.full(150, -1))
    assert learn_from_pool(with_it, videos[:2], [frozen, videos[3]], 2)[2] is None
    learn_from_pool(without, videos[:2], [videos[3]], 2)
    torch.testing.assert_close(with_it.state_dict(), without.state_dict())


def test_another_workspaces_teacher_needs_no_annotation_and_adds_to_one(videos):
    base, new = teacher_of(videos[:4]), videos[17:]
    adopted = teacher_of([], base)
    learn_from_pool(adopted, [], videos[5:13], 3)
    assert accuracy(adopted, new) >= accuracy(base, new) - 0.005
    assert accuracy(teacher_of(videos[4:5], base), new) > accuracy(teacher_of(videos[4:5]), new)


@pytest.mark.parametrize("signal", [1.2, 4])
def test_confidence_matches_accuracy_on_new_videos(signal):
    procedure = Procedure(5, signal=signal)
    annotated, new = ([procedure.usual(0.25) for _ in range(count)] for count in (5, 20))
    judged = [
        [(teacher_of([annotated[i] for i in kept]).label(v.features()), v.labels) for v in held]
        for kept, indices in folds(range(5), 5)
        if (held := [annotated[i] for i in indices])
    ]
    calibrate_on_folds(teacher := teacher_of(annotated), judged)
    confidence = np.mean([teacher.label(each.features()).confidence.mean() for each in new])
    assert confidence == pytest.approx(accuracy(teacher, new), abs=0.08)


def test_without_caution_calibration_is_a_logistic_regression(monkeypatch):
    monkeypatch.setattr(calibration, "CAUTION", 0)
    logits = np.random.default_rng(0).normal(size=500) * 2
    right = np.random.default_rng(1).random(500) < 1 / (1 + np.exp(-logits / 2 - 1))
    prediction = np.ones(500, int), 1 / (1 + np.exp(-logits))
    found = calibration.fit_calibration([(prediction, torch.from_numpy(right).long())])
    expected = LogisticRegression(C=1e9).fit(logits[:, None], right)
    assert found.tolist() == pytest.approx([*expected.coef_[0], *expected.intercept_], abs=0.01)
