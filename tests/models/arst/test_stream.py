import itertools

import numpy as np
import pytest
import torch
from arst_reference import FEATURES, algorithm_1, random_features, random_model

from surgphase.models.arst.stream import Refiner


def refiner(model, cci):
    """Around this very ARST, which then reads the features as they are."""
    whole = Refiner(FEATURES, 4, False, cci, width=8, feed_forward=8, temporal=False)
    whole.arst = model
    return whole.to(model.transformer.embedding)


def infer(model, features, cci):
    return refiner(model, cci).label(features)


def changes(phases):
    return np.count_nonzero(np.diff(phases))


def in_chunks(model, features, cci, sizes):
    stream, parts, first = refiner(model, cci).stream(), [], 0
    for size in itertools.cycle(sizes):
        if first >= len(features):
            break
        parts.append(stream.push(features[first : first + size]))
        first += size
    return [np.concatenate(column) for column in zip(*parts, stream.finish(), strict=True)]


@pytest.mark.parametrize(
    ("cci", "options"),
    [
        (0, {}),
        (1, {"band": 0}),
        (3, {"band": 2}),
        (10, {}),
        (3, {"temporal": True}),
        (2, {"temporal": True, "residual": True}),
        (0, {"autoregressive": False, "temporal": True}),
        (2, {"autoregressive": False}),
    ],
)
def test_gives_the_phases_of_algorithm_1(cci, options):
    changed = overruled = 0
    for seed in range(4):
        model, features = random_model(seed, **options), random_features(70)
        expected, confidences = algorithm_1(model, features, cci)
        for sizes in ([70], [1], [3, 17, 1, 40]):
            phases, ours = in_chunks(model, features, cci, sizes)
            assert phases.tolist() == expected
            np.testing.assert_allclose(ours, np.clip(confidences, 1e-4, 1 - 1e-4), rtol=1e-6)
        changed += changes(expected)
        overruled += infer(model, features, 0).phases.tolist() != expected
    assert changed >= 4
    assert overruled or not cci


@pytest.mark.parametrize("temporal", [False, True])
def test_a_long_video_without_cci_is_its_own_teacher_forced_prediction(temporal):
    model, features = random_model(1, temporal=temporal), random_features(1200)
    phases, _ = infer(model, features, 0)
    assert changes(phases) > 20
    assert model(features, torch.from_numpy(phases)).argmax(1).tolist() == phases.tolist()


@pytest.mark.parametrize("cci", [4, 40, 300])
def test_blocks_do_not_show_even_when_cci_is_longer_than_one(cci):
    model = random_model(1)
    model.transformer.decoder.multihead_attn.out_proj.weight.data *= 5
    features = random_features(200)[::25].repeat_interleave(
        torch.tensor([cci + 20, cci - 1] * 4), 0
    )
    phases, confidences = infer(model, features, cci)
    assert changes(phases)
    stepwise = in_chunks(model, features, cci, [7])
    assert phases.tolist() == stepwise[0].tolist()
    np.testing.assert_allclose(confidences, stepwise[1], rtol=1e-6)


@pytest.mark.parametrize("cci", [0, 4])
def test_later_frames_reach_back_no_further_than_the_delay(cci):
    model, features = random_model(1, temporal=True), random_features(90)
    phases, confidences = infer(model, features, cci)
    differed = 0
    for cut in range(5, 90, 6):
        other = infer(model, torch.cat([features[:cut], random_features(90 - cut)]), cci)
        assert other.phases[: cut - cci].tolist() == phases[: cut - cci].tolist()
        np.testing.assert_allclose(other.confidence[: cut - cci], confidences[: cut - cci], 1e-6)
        differed += other.phases.tolist() != phases.tolist()
    assert differed


def test_a_sample_waits_only_for_a_change_and_at_most_cci_samples():
    model, features = random_model(1), random_features(200)
    stream = refiner(model, 4).stream()
    final = np.cumsum([len(stream.push(row[None]).phases) for row in features])
    waiting = np.arange(1, 201) - final
    assert (waiting[0], waiting.max()) == (0, 4)
    phases = torch.from_numpy(infer(model, features, 4).phases)
    keeps = model(features, phases).argmax(1)[1:] == phases[:-1]
    assert not waiting[1:][keeps.numpy() & (waiting[:-1] == 0)].any()


def test_the_state_does_not_grow():
    def size(state):
        if isinstance(state, torch.Tensor):
            return state.untyped_storage().nbytes()
        if isinstance(state, dict):
            return sum(map(size, state.values()))
        return 8 * len(state) if isinstance(state, list) else 0

    model, features = random_model(1, temporal=True), random_features(100)
    stream, sizes = refiner(model, 3).stream(), []
    for _ in range(30):
        stream.push(features)
        sizes.append(size(vars(stream)))
    assert 0 < max(sizes[15:]) <= 1.01 * max(sizes[:3])


def test_a_stream_without_samples_gives_no_phases():
    assert len(refiner(random_model(1), 3).stream().finish().phases) == 0


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_float32_under_autocast_gives_the_same_phases(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    model, features = random_model(1, temporal=True), random_features(100)
    expected = infer(model, features, 2)
    with torch.autocast(device, torch.bfloat16):
        phases, confidences = infer(model.to(device, torch.float32), features, 2)
    assert phases.tolist() == expected.phases.tolist()
    np.testing.assert_allclose(confidences, expected.confidence, atol=1e-4)
