import itertools
import math

import numpy as np
import pytest
import torch
import torchcrf

from surgphase.models.crf.layer import CRF

INF = math.inf


def random_crf(tags, seed, scale=1.0, batch_first=True):
    torch.manual_seed(seed)
    crf = CRF(tags, batch_first=batch_first).double()
    for parameter in crf.parameters():
        torch.nn.init.normal_(parameter, std=scale)
    return crf


def reference_for(crf):
    reference = torchcrf.CRF(crf.num_tags, batch_first=crf.batch_first).double()
    reference.load_state_dict(crf.state_dict())
    return reference


def gradients(value, crf, emissions):
    return torch.autograd.grad(value, [emissions, *crf.parameters()])


def every_path(crf, emissions):
    """All tag sequences of one [steps, tags] input, and the score of each."""
    steps, tags = emissions.shape
    paths = torch.tensor(list(itertools.product(range(tags), repeat=steps)))
    scores = (
        crf.start_transitions[paths[:, 0]]
        + emissions[torch.arange(steps), paths].sum(1)
        + crf.transitions[paths[:, :-1], paths[:, 1:]].sum(1)
        + crf.end_transitions[paths[:, -1]]
    )
    return paths, scores


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize("mask_type", [None, torch.bool, torch.uint8])
def test_matches_pytorch_crf(batch_first, reduction, mask_type):
    crf = random_crf(5, seed=0, batch_first=batch_first)
    reference = reference_for(crf)
    emissions, tags = torch.randn(3, 9, 5).double(), torch.randint(5, (3, 9))
    on = torch.arange(9) < torch.tensor([[9], [1], [4]])
    if not batch_first:
        emissions, tags, on = (x.transpose(0, 1) for x in (emissions, tags, on))
    emissions.requires_grad_()
    mask = on.to(mask_type) if mask_type else None
    on = on if mask_type else torch.ones_like(on)

    ours, theirs = crf(emissions, tags, mask, reduction), reference(emissions, tags, on, reduction)
    weights = torch.randn_like(theirs)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        gradients((ours * weights).sum(), crf, emissions),
        gradients((theirs * weights).sum(), reference, emissions),
    )
    assert crf.decode(emissions, mask) == reference.decode(emissions, on)
    # The log-likelihood's gradient is the one-hot tags less the marginals.
    slope = gradients(reference(emissions, tags, on), reference, emissions)[0]
    one_hot = torch.nn.functional.one_hot(tags, 5) * on[..., None]
    torch.testing.assert_close(crf.marginals(emissions, mask), one_hot - slope)


@pytest.mark.parametrize("scale", [1, 30, 150, 1e3, 1e6])
@pytest.mark.parametrize("forbidden", [None, -1e4, -INF])
def test_matches_brute_force(scale, forbidden):
    for seed in range(25):
        tags, steps = 1 + seed % 4, 1 + seed % 5
        crf = random_crf(tags, seed, scale)
        emissions = torch.randn(1, steps, tags).double() * scale
        allowed = torch.rand(1, steps, tags) < 0.5
        allowed[0, torch.arange(steps), torch.randint(tags, (steps,))] = True
        if forbidden:
            for scores in (emissions, *crf.parameters()):
                drop = torch.rand(scores.shape) < 0.3
                drop[..., 0] = False
                scores.data[drop] = forbidden
        emissions.requires_grad_()

        paths, scores = every_path(crf, emissions[0])
        kept = allowed[0, torch.arange(steps), paths].all(1)
        expected = scores[kept].logsumexp(0) - scores.logsumexp(0)
        value = crf.partial_log_likelihood(emissions, allowed)
        torch.testing.assert_close(value, expected)
        slopes = gradients(value, crf, emissions)
        if expected == -INF:
            assert not any(slope.any() for slope in slopes)
        else:
            torch.testing.assert_close(slopes, gradients(expected, crf, emissions))
        one_hot = torch.nn.functional.one_hot(paths, tags).double()
        marginals = torch.einsum("p,ptk->tk", scores.softmax(0), one_hot)
        torch.testing.assert_close(crf.marginals(emissions)[0], marginals)
        assert crf.decode(emissions) == [paths[scores.argmax()].tolist()]


def test_gradcheck():
    crf = random_crf(3, seed=1)
    emissions = torch.randn(2, 4, 3).double().requires_grad_()
    tags = torch.randint(3, (2, 4))
    allowed = torch.nn.functional.one_hot(tags, 3).bool() | (torch.rand(2, 4, 3) < 0.4)
    mask = torch.arange(4) < torch.tensor([[4], [2]])
    inputs = (emissions, *crf.parameters())
    assert torch.autograd.gradcheck(lambda e, *_: crf(e, tags, mask, "none"), inputs)
    assert torch.autograd.gradcheck(
        lambda e, *_: crf.partial_log_likelihood(e, allowed, mask, "none"), inputs
    )


@pytest.mark.parametrize("scale", [1, 1e4])
def test_100000_steps_without_transitions_are_independent_softmaxes(scale):
    crf = random_crf(4, seed=2, scale=0)
    emissions = (torch.randn(1, 100_000, 4).double() * scale).requires_grad_()
    tags = torch.randint(4, (1, 100_000))
    expected = -torch.nn.functional.cross_entropy(emissions[0], tags[0], reduction="sum")
    value = crf(emissions, tags)
    torch.testing.assert_close(value, expected, rtol=1e-11, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(v, emissions) for v in (value, expected)))
    torch.testing.assert_close(crf.marginals(emissions), emissions.softmax(2))
    assert crf.decode(emissions) == emissions.argmax(2).tolist()


def test_a_path_that_falls_far_behind_and_then_wins_is_not_lost():
    """Tag 0 can only lead to tag 1, so a path is its switching time, and all can be listed."""
    steps = 100_000
    crf = random_crf(2, seed=3, scale=0)
    crf.transitions.data[1, 0] = -INF
    emissions = torch.randn(1, steps, 2).double()
    emissions[0, :30_000, 1] += 1
    emissions[0, 30_000:90_000, 0] += 1
    emissions[0, 90_000:, 1] += 1
    first, second = emissions[0].T
    by_switch = second.sum() + torch.cat([torch.zeros(1), (first - second).cumsum(0)])
    switch = int(by_switch.argmax())
    tags = (torch.arange(steps) >= switch).long()[None]

    assert abs(switch - 90_000) < 100
    assert crf.decode(emissions) == tags.tolist()
    torch.testing.assert_close(crf(emissions, tags), by_switch.log_softmax(0)[switch])
    torch.testing.assert_close(
        crf.marginals(emissions)[0, :, 1], by_switch.softmax(0).cumsum(0)[:-1]
    )


@pytest.mark.parametrize("forbidden", [-1e4, -INF])
def test_chained_states_match_the_plain_recursion(forbidden):
    phases, links, steps = 7, 3, 300
    crf = random_crf(phases * links, seed=4)
    i, j = torch.meshgrid(torch.arange(21), torch.arange(21), indexing="ij")
    legal = (j == i) | (j == i + 1) | ((i % links == links - 1) & (j % links == 0))
    crf.transitions.data[~legal] = forbidden
    emissions = (torch.randn(1, steps, 21).double() * 40).requires_grad_()
    allowed = (torch.arange(steps) * phases // steps)[:, None] == torch.arange(21) // links
    allowed[100:150] = True

    def log_total(scores):
        alpha = crf.start_transitions + scores[0]
        for row in scores[1:]:
            alpha = (alpha[:, None] + crf.transitions.clamp(min=-1e7)).logsumexp(0) + row
        return (alpha + crf.end_transitions).logsumexp(0)

    expected = log_total(emissions[0].masked_fill(~allowed, -1e7)) - log_total(emissions[0])
    value = crf.partial_log_likelihood(emissions, allowed[None])
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(*(gradients(v, crf, emissions) for v in (value, expected)))


def test_a_huge_score_shared_by_a_step_changes_nothing():
    crf = random_crf(3, seed=5)
    emissions, tags = torch.randn(1, 20, 3).double(), torch.randint(3, (1, 20))
    emissions[0, [4, 9]] = 0
    shifted = emissions.clone()
    shifted[0, 4], shifted[0, 9] = 1e300, -1e300
    assert crf(shifted, tags) == crf(emissions, tags)
    assert crf.decode(shifted) == crf.decode(emissions)


def test_padding_is_never_read():
    crf = random_crf(3, seed=6)
    emissions, tags = torch.randn(1, 6, 3).double(), torch.randint(3, (1, 6))
    emissions[0, 4:], tags[0, 4:] = math.nan, -100
    mask = (torch.arange(6) < 4)[None]
    value = crf(emissions.requires_grad_(), tags, mask)
    assert value == crf(emissions[:, :4], tags[:, :4])
    assert not gradients(value, crf, emissions)[0][0, 4:].any()
    assert crf.decode(emissions, mask) == crf.decode(emissions[:, :4])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_results_follow_the_device_and_keep_float32(dtype, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    crf = random_crf(4, seed=7).float()
    reference = reference_for(crf)
    emissions, tags = torch.randn(2, 30, 4).to(dtype), torch.randint(4, (2, 30))
    mask = torch.ones(2, 30, dtype=torch.bool)
    expected = reference(emissions.double(), tags, mask).float().to(device)
    path = reference.decode(emissions.double(), mask)

    crf, emissions, tags, mask = (x.to(device) for x in (crf, emissions, tags, mask))
    value = crf(emissions.requires_grad_(), tags, mask)
    value.backward()
    torch.testing.assert_close(value, expected)
    slope = torch.nn.functional.one_hot(tags, 4) - crf.marginals(emissions, mask)
    torch.testing.assert_close(emissions.grad, slope.to(dtype))
    assert crf.decode(emissions, mask) == path


@pytest.mark.parametrize(
    "change",
    [
        {"emissions": torch.zeros(2, 4)},
        {"emissions": torch.zeros(2, 4, 5)},
        {"tags": torch.zeros(4, 2, dtype=torch.long)},
        {"mask": torch.ones(2, 5, dtype=torch.bool)},
        {"mask": torch.zeros(2, 4, dtype=torch.bool)},
        {"reduction": "median"},
    ],
)
def test_gives_the_errors_of_pytorch_crf(change):
    arguments = {"emissions": torch.zeros(2, 4, 3), "tags": torch.zeros(2, 4).long()} | change
    with pytest.raises(ValueError) as ours:
        CRF(3, batch_first=True)(**arguments)
    with pytest.raises(ValueError) as theirs:
        torchcrf.CRF(3, batch_first=True)(**arguments)
    assert str(ours.value) == str(theirs.value)


def test_refuses_what_has_no_right_answer():
    crf = CRF(3, batch_first=True)
    emissions, tags = torch.zeros(1, 3, 3), torch.zeros(1, 3).long()
    for method in (crf.decode, crf.marginals, lambda e, mask: crf(e, tags, mask)):
        with pytest.raises(ValueError, match="holes"):
            method(emissions, torch.tensor([[True, False, True]]))
    for tag in (-1, 3):
        with pytest.raises(ValueError, match="from 0 to 2"):
            crf(emissions, tags + tag)
    with pytest.raises(ValueError, match="integers"):
        crf(emissions, tags + 0.5)
    with pytest.raises(ValueError, match="must allow a tag"):
        crf.partial_log_likelihood(emissions, emissions.bool())
    with pytest.raises(ValueError, match="bool tensor"):
        crf.partial_log_likelihood(emissions, emissions)
    for method in (crf.decode, crf.marginals):
        with pytest.raises(ValueError, match="at least one timestep"):
            method(emissions[:, :0])
        with pytest.raises(ValueError, match="no tag sequence"):
            method(emissions - INF)
        with pytest.raises(ValueError, match="NaN"):
            method(emissions + math.nan)


def test_a_nan_score_shows_in_its_own_sequence_only():
    emissions = torch.zeros(2, 3, 3)
    emissions[0, 1, 2] = math.nan
    values = CRF(3, batch_first=True)(emissions, torch.zeros(2, 3).long(), reduction="none")
    assert np.isnan(values.tolist()).tolist() == [True, False]
