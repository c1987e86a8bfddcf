import itertools
from functools import partial

import numpy as np
import pytest
import torch
from operations import Procedure

from surgphase.models.forward_filter import Filtering, ForwardFilter
from surgphase.models.registry import create_model
from surgphase.models.weights import read_model, write_model


@pytest.fixture(scope="module", params=[True, False])
def student(request):
    procedure = Procedure(4, signal=2)
    videos = [procedure.usual(0.25) for _ in range(2)]
    model = procedure.train("cnn-lstm", videos, priors=request.param, steps=10, restraint=0)
    return model, procedure.usual(0.25).features()


@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_a_stream_gives_the_whole_videos_phases(student, piece):
    model, features = student
    stream = model.stream()
    phases, confidence = map(
        np.concatenate, zip(*map(stream.push, features.split(piece)), strict=True)
    )
    np.testing.assert_array_equal(phases, model.label(features).phases)
    np.testing.assert_allclose(confidence, model.label(features).confidence, atol=1e-4)


def test_later_samples_change_no_earlier_output(student):
    model, features = student
    changed = torch.cat([features[:50], 9 * torch.randn_like(features[50:])])
    before, after = model.label(features).confidence, model.label(changed).confidence
    np.testing.assert_allclose(before[:50], after[:50], atol=1e-6)
    assert not np.allclose(before[50:], after[50:])


def test_a_stored_student_keeps_its_hyperparameters(student, tmp_path, monkeypatch):
    model, features = student
    write_model(tmp_path / "student", model)
    edited = partial(Filtering, weight=1.0, inertia=9.0, states=1, hysteresis=99.0, found=0.1)
    monkeypatch.setattr("surgphase.models.student.Filtering", edited)
    stored = read_model(tmp_path / "student", create_model)
    np.testing.assert_array_equal(stored.label(features), model.label(features))


def test_unseen_time_moves_the_student_on():
    procedure = Procedure(4)
    stream = procedure.train("cnn-lstm", [procedure.usual()], steps=0).stream()
    assert stream.push(procedure.usual().features()[:40]).phases[-1] == 0
    unseen = stream.skip(400).phases
    assert unseen[0] == 0 and unseen[-1] >= 2 and (np.diff(unseen) >= 0).all()
    assert stream.push(procedure.video([(3, 10)]).features()).phases[-1] == 3


def test_the_filter_matches_a_sum_over_every_path():
    procedure = Procedure(2, signal=1)
    probe = procedure.train("cnn-lstm", [procedure.video([(0, 5), (1, 7), (0, 6)])], steps=0).probe
    features = procedure.video([(0, 2), (1, 3)]).features()
    inputs = ForwardFilter(probe).push(features, torch.full((5,), -20.0)).inputs
    emissions, found = (12 * inputs[:, :2] / 4).double().numpy(), inputs[-1, 2:]
    moves, expected = probe.transitions().numpy(), np.zeros(2)
    states, cut = probe.filtering.states, probe.filtering.cut
    for path in itertools.product(range(2 * states), repeat=5):
        phases = np.array(path) // states
        start = (path[0] % states == 0) * probe.prior.first + cut * probe.prior.share / states
        likelihood = np.exp(emissions[range(5), phases].sum())
        expected[phases[-1]] += start[phases[0]] * moves[path[:-1], path[1:]].prod() * likelihood
    np.testing.assert_allclose(found, expected / expected.sum(), 1e-3)
