import math

import pytest
import torch
from arst_reference import dense_logits, random_features, random_model

from surgphase.models.arst.model import ARST
from surgphase.models.arst.transformer import NO_PHASE, phase_embedding, positional_encoding


@pytest.mark.parametrize("band", [0, 2, 5, 60])
@pytest.mark.parametrize("temporal", [False, True])
@pytest.mark.parametrize("autoregressive", [False, True])
def test_logits_and_gradients_match_torch_layers_with_dense_masks(band, temporal, autoregressive):
    model = random_model(0, 5, band=band, temporal=temporal, autoregressive=autoregressive)
    features, truth = random_features(30), torch.randint(5, (30,))
    extraction = model.extractor(features)
    guesses = extraction.logits[-1].argmax(1).tolist()
    fed = [None, *truth[:-1].tolist()] if autoregressive else guesses
    both = model(features, truth), dense_logits(model, extraction.features, fed)
    weights = [model.extractor.projection.weight, *model.transformer.parameters()]
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), weights) for x in both))


def test_wide_float32_layers_match_float64():
    """Only products this large, in float32, go through oneDNN."""
    model = random_model(0, width=128, feed_forward=160, temporal=True, tecno_width=128)
    features, truth = random_features(40).view(2, 20, -1), torch.randint(4, (2, 20))
    results = []
    for dtype in (torch.float64, torch.float32):
        logits = model.to(dtype)(features.to(dtype), truth)
        weights = [model.extractor.projection.weight, *model.transformer.parameters()]
        results.append([logits, *torch.autograd.grad(logits.square().mean(), weights)])
    torch.testing.assert_close(*results, check_dtype=False, rtol=1e-4, atol=1e-5)


def test_teacher_forcing_shows_a_sample_only_the_phases_before_it():
    model = random_model(1)
    features, truth = random_features(30), torch.randint(4, (30,))
    other = truth.clone()
    other[10] = NO_PHASE
    moved = (model(features, truth) != model(features, other)).any(1)
    assert moved.nonzero().flatten().tolist() == list(range(11, 17))


def test_a_feature_reaches_the_next_2w_samples_only():
    model = random_model(2)
    features, truth = random_features(30), torch.randint(4, (30,))
    other = features.clone()
    other[10] += 1
    moved = (model(features, truth) != model(other, truth)).any(1)
    assert moved.nonzero().flatten().tolist() == list(range(10, 21))


def test_a_batch_and_an_offset_give_the_same_as_the_whole_sequence():
    model = random_model(3)
    features, truth = random_features(80).view(2, 40, -1), torch.randint(4, (2, 40))
    whole = model(features[1], truth[1])
    torch.testing.assert_close(model(features, truth)[1], whole)
    late = model.refine(model.extractor(features[1, 15:]), truth[1, 15:], offset=15)
    torch.testing.assert_close(late[10:], whole[25:])


def test_training_memory_grows_in_step_with_the_length():
    model = random_model(4, temporal=True).train()

    def saved(steps):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), id):
            model(random_features(steps), torch.zeros(steps).long())
        return sum(sizes)

    assert saved(2000) <= 10 * saved(200)


@pytest.mark.parametrize("phases", [1, 2, 7, 19, 512])
def test_phases_are_embedded_as_equal_separate_segments(phases):
    table = phase_embedding(phases, 512)
    length = 512 // phases
    for phase in range(phases):
        ones = table[phase].nonzero().flatten().tolist()
        assert ones == list(range(phase * length, (phase + 1) * length))
    assert table.sum() == phases * length
    assert not table[NO_PHASE].any()


def test_positions_stay_accurate_after_a_year_of_samples():
    t = 25 * 3600 * 24 * 365 + 1
    expected = [f(t / 10000 ** (2 * i / 512)) for i in range(256) for f in (math.sin, math.cos)]
    assert positional_encoding(t, 1, 512)[0].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"width": 12}, "multiple"), ({"width": 8}, "1 to 8 phases"), ({"band": -1}, "0 or more")],
)
def test_refuses_impossible_sizes(options, message):
    with pytest.raises(ValueError, match=message):
        ARST(4, 9, temporal=False, **options)
