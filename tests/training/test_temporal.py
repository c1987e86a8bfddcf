import numpy as np
import pytest
import torch
from operations import Procedure, accuracy, example
from sklearn.linear_model import Ridge

from surgphase.config.params import make_params
from surgphase.models.priors import TransitionPrior
from surgphase.models.student import CausalProbe
from surgphase.training.examples import folds
from surgphase.training.probe import CAUSAL_PENALTY, count_prior, fit_probe
from surgphase.training.teacher import HALF_SURE, Videos, train_teacher

AT_RANDOM = {"priors": False, "steps": 60, "learning_rate": 0.02}


@pytest.mark.parametrize("kind", ["cnn", "cnn-crf", "cnn-lstm", "cnn-bilstm", "cnn-bilstm-crf"])
def test_each_of_the_papers_models_learns_from_a_random_start(kind):
    procedure = Procedure(3, signal=6, offset=0.1)
    model = procedure.train(kind, [procedure.usual(0.25) for _ in range(3)], **AT_RANDOM)
    assert accuracy(model, [procedure.usual(0.25)]) > 0.85


def test_the_linear_path_is_a_ridge_classifier_with_balanced_phases():
    procedure = Procedure(3)
    videos = [procedure.usual() for _ in range(2)]
    path = CausalProbe(48, 3)
    fit_probe(path, videos)
    x = torch.cat([path.centre(each.features()) for each in videos]).numpy()
    y = torch.cat([each.labels for each in videos]).numpy()
    ridge = Ridge(CAUSAL_PENALTY / 2).fit(x, np.eye(3)[y] - 1 / 3, 1 / (3 * np.bincount(y)[y]))
    np.testing.assert_allclose(path.weight.T, ridge.coef_, atol=1e-5)
    np.testing.assert_allclose(path.bias, ridge.intercept_, atol=1e-5)


def test_order_is_counted_across_gaps():
    order = TransitionPrior(3)
    count_prior(order, [np.array([0, 0, -1, -1, 2, 2, 2, 1]), np.array([0, 0, 0, 0, -1, -1, 2, 2])])
    assert order.length.tolist() == pytest.approx([4, 1, 3.5], abs=0.01)
    assert order.following.argmax(1)[[0, 2]].tolist() == [2, 1]
    assert order.following[2, 1] == pytest.approx(0.5, abs=0.01)  # The other half ends there.
    assert order.first.argmax() == 0


def test_snippets_do_not_outweigh_whole_annotations():
    order, snippet = TransitionPrior(2), np.r_[[-1] * 50, 1, 1, 0, 0, [-1] * 146]
    count_prior(order, [np.repeat([0, 1], 100), *[snippet] * 15])
    assert order.typical == 100
    assert order.length.tolist() == pytest.approx([100, 100], abs=1)
    assert order.following[1, 0] < 0.01


def test_validation_undoes_training_that_harms():
    procedure = Procedure(3)
    train, val = [procedure.usual() for _ in range(2)], [procedure.usual()]
    reckless = {"restraint": 0, "learning_rate": 1.0, "anneal": False, "steps": 2}
    assert accuracy(procedure.train("cnn-lstm", train, **reckless), val) < 0.8
    assert accuracy(procedure.train("cnn-lstm", train, val, **reckless), val) > 0.9


@pytest.mark.parametrize(("items", "most", "count"), [(1, 5, 0), (3, 5, 3), (12, 5, 5), (4, 1, 0)])
def test_folds_hold_each_item_out_once(items, most, count):
    splits = folds(range(items), most)
    assert len(splits) == count
    assert sorted(i for _, held in splits for i in held) == list(range(items if count else 0))
    assert all(sorted(kept + held) == list(range(items)) for kept, held in splits)


def _teacher(videos, truth=None):
    settings = make_params(teacher={"steps": 3}).teacher
    return train_teacher([Videos(videos, [])] * (1 + len(truth or videos)), 4, settings, 0, truth)


def test_only_the_truth_calibrates_and_every_fold_learns_from_the_rest():
    procedure = Procedure(4, signal=1.5)
    videos = [procedure.usual(0.25) for _ in range(3)]
    truth = {0: videos[0].labels, 2: videos[2].labels}
    teacher, unseen = _teacher(videos, truth)
    assert list(unseen) == [0, 2]
    fold = procedure.train("cnn-bilstm-crf", videos[1:], steps=3)
    np.testing.assert_array_equal(unseen[0].phases, fold.label(videos[0].features()).phases)
    unjudged, _ = _teacher(videos, {i: torch.full_like(each, -1) for i, each in truth.items()})
    assert unjudged.calibration.tolist() == pytest.approx([3 / (3 + HALF_SURE), 0])
    assert not torch.allclose(teacher.calibration, unjudged.calibration)


def test_no_fold_sees_the_labels_that_it_is_scored_on():
    procedure = Procedure(4, signal=1.5)
    videos = [procedure.usual(0.25) for _ in range(3)]
    scrambled = [example(videos[0].features(), videos[0].labels.flip(0)), *videos[1:]]
    (_, before), (_, after) = _teacher(videos), _teacher(scrambled)
    np.testing.assert_array_equal(before[0].phases, after[0].phases)
    assert not np.array_equal(before[1].phases, after[1].phases)


@pytest.mark.parametrize("signal", [1.2, 4])
def test_confidence_matches_accuracy_on_new_videos(signal):
    procedure = Procedure(4, signal=signal)
    teacher, _ = _teacher([procedure.usual(0.25) for _ in range(5)])
    new = [procedure.usual(0.25) for _ in range(20)]
    confidence = np.mean([teacher.label(each.features()).confidence.mean() for each in new])
    assert confidence == pytest.approx(accuracy(teacher, new), abs=0.08)
