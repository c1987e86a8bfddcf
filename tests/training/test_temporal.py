import numpy as np
import pytest
import torch
from operations import Procedure, accuracy
from scipy.stats import gmean
from sklearn.linear_model import Ridge

from surgphase.models.priors import PriorHyperparameters, TransitionPrior
from surgphase.training.examples import folds
from surgphase.training.student import PENALTY

AT_RANDOM = {"priors": False, "steps": 60, "learning_rate": 0.02}


@pytest.mark.parametrize("kind", ["cnn", "cnn-crf", "cnn-lstm", "cnn-bilstm", "cnn-bilstm-crf"])
def test_each_of_the_papers_models_learns_from_a_random_start(kind):
    procedure = Procedure(3, signal=6, offset=0.1)
    model = procedure.train(kind, [procedure.usual(0.25) for _ in range(3)], **AT_RANDOM)
    assert accuracy(model, [procedure.usual(0.25)]) > 0.85


def test_the_causal_probe_is_a_ridge_classifier_with_balanced_phases():
    procedure = Procedure(3)
    videos = [procedure.usual() for _ in range(2)]
    probe = procedure.train("cnn-lstm", videos, steps=0).probe
    x = torch.cat([probe.centre(each.features()) for each in videos]).numpy()
    y = torch.cat([each.labels for each in videos]).numpy()
    ridge = Ridge(PENALTY / 2).fit(x, np.eye(3)[y] - 1 / 3, 1 / (3 * np.bincount(y)[y]))
    np.testing.assert_allclose(probe.weight.T, ridge.coef_, atol=1e-5)
    np.testing.assert_allclose(probe.bias, ridge.intercept_, atol=1e-5)
    features = torch.cat([each.features() for each in videos])
    means = torch.stack([features[y == phase].mean(0) for phase in range(3)])
    torch.testing.assert_close(probe.class_means, probe.standardise(means))


def counted(phases, videos):
    prior = TransitionPrior(phases, PriorHyperparameters())
    prior.fit(videos, [torch.full((len(each),), -20.0) for each in videos], None)
    return prior


def test_order_is_counted_across_gaps():
    order = counted(4, np.array([[3, 0, 0, -1, -1, 2, 2, 2, 1], [3, 0, 0, 0, 0, -1, -1, 2, 2]]))
    typical = gmean([1, 3, 4, 1, 1, 5, 3])
    visits = [[3, 5, typical], [1, typical], [4, 3, typical], [1, 1, typical]]
    assert order.length.tolist() == pytest.approx([gmean(each) for each in visits])
    assert order.following.argmax(1)[[0, 2]].tolist() == [2, 1]
    assert order.following[2, 1] == pytest.approx(0.5, abs=0.01)  # The other half ends there.
    assert order.first.argmax() == 3


def test_snippets_do_not_outweigh_whole_annotations():
    snippet = np.r_[[-1] * 50, 1, 1, 0, 0, [-1] * 146]
    order = counted(2, [np.repeat([0, 1], 100), *[snippet] * 15])
    assert order.typical == pytest.approx(100, rel=0.03)
    assert order.length.tolist() == pytest.approx([100, 100], rel=0.03)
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
