import numpy as np
import pytest
import torch
from operations import Procedure

from surgphase.models.arst.stream import Refiner
from surgphase.models.weights import read_model, write_model
from surgphase.training.student import fit_probe

CCI = 3


def refiner(priors, trained=True):
    """A tiny model, and a video in which it changes phase."""
    torch.manual_seed(0)
    procedure = Procedure(4, signal=2.5)
    model = Refiner(48, 4, priors, CCI, width=16, feed_forward=16, tecno_width=8, temporal=priors)
    if priors:
        fit_probe(model, [procedure.usual(0.25) for _ in range(2)])
    if trained:
        for name, layer in model.named_modules():
            if name.endswith("classifier"):
                layer.reset_parameters()
    return model.eval(), procedure.usual(0.25).features()


def joined(pieces):
    return [np.concatenate(column) for column in zip(*pieces, strict=True)]


def test_with_priors_it_starts_as_the_forward_filter():
    model, features = refiner(priors=True, trained=False)
    model.cci = 0
    _, logits, idle = model.emissions(features)
    posterior = logits.softmax(1) * (1 - idle[:, None])
    phases, confidence = model.label(features)
    assert phases.tolist() == posterior.argmax(1).tolist()
    np.testing.assert_allclose(confidence, posterior.amax(1), atol=1e-4)


@pytest.mark.parametrize("priors", [False, True])
def test_a_stored_model_streams_what_it_labels_within_its_delay(priors, tmp_path):
    model, features = refiner(priors)
    write_model(tmp_path / "arst.safetensors", model)
    stream = read_model(tmp_path / "arst.safetensors", Refiner).stream()
    pieces = [stream.push(row[None]) for row in features]
    waiting = np.arange(1, len(features) + 1) - np.cumsum([len(g.phases) for g in pieces])
    assert waiting.max() == stream.delay == CCI
    phases, confidence = joined([*pieces, stream.finish()])
    assert phases.tolist() == model.label(features).phases.tolist()
    np.testing.assert_allclose(confidence, model.label(features).confidence, atol=1e-4)


@pytest.mark.parametrize("priors", [False, True])
def test_later_frames_reach_back_no_further_than_the_delay(priors):
    model, features = refiner(priors)
    whole = model.label(features)
    for cut in range(10, len(features), 17):
        other = model.label(torch.cat([features[:cut], 5 * torch.randn(30, 48)]))
        np.testing.assert_array_equal(other.phases[: cut - CCI], whole.phases[: cut - CCI])
        np.testing.assert_allclose(
            other.confidence[: cut - CCI], whole.confidence[: cut - CCI], atol=1e-4
        )


def test_without_priors_a_dropped_sample_repeats_the_last_one():
    model, features = refiner(priors=False)
    stream = model.stream()
    pieces = [stream.push(features[:30]), stream.skip(9), stream.push(features[39:])]
    features[30:39] = features[29]
    np.testing.assert_allclose(joined([*pieces, stream.finish()]), model.label(features), 1e-4)


def test_with_priors_the_clock_runs_on_through_dropped_samples():
    model, features = refiner(priors=True)
    stream = model.stream()
    phases, _ = joined([stream.push(features[:5]), stream.skip(300), stream.finish()])
    assert len(phases) == 305
    assert phases[-1] > phases[0]
