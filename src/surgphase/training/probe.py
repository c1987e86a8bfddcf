"""Fitting a ridge probe in closed form, a video at a time, and counting its prior."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from surgphase.models.priors import TransitionPrior
from surgphase.models.probe import Centring, Emissions, RidgeProbe, floored_scale
from surgphase.models.student import CausalProbe
from surgphase.training.examples import SNIPPET, Example, folds, sample_weights

# The ridge penalty with one video. More videos need less.
OFFLINE_PENALTY, CAUSAL_PENALTY = 4.0, 10.0
# The misfit that counts as plain, with three videos or more. Fewer show mostly their own look.
PLAIN = 0.3
FOLDS = 5


# What an unseen change of phase, and an unseen first or last phase, count for.
UNSEEN_CHANGE, UNSEEN_END = 1e-3, 1e-2
# A partial annotation shows how a recording opens or closes if it reaches this near that end.
NEAR = 0.1


@torch.no_grad()
def fit_probe(probe: RidgeProbe, examples: Sequence[Example]) -> list[Emissions]:
    """Fit `probe`, and return each example's evidence from a classifier that did not learn it.

    A classifier is nearly always right on its own videos, which would teach a recurrent layer
    nothing. A video with only snippets or nothing beside it gets its own classifier's evidence.
    """
    count_prior(probe.prior, [each.labels.numpy() for each in examples if each.manual])
    _fit_centring(probe.centring, examples, len(probe.bias))
    counts = torch.stack([_one_hot(each.labels, len(probe.bias)).sum(0) for each in examples]).sum(
        0
    )
    weights = torch.where(counts > 0, 1 / counts, 0).to(probe.bias)  # Every phase weighs the same.

    groups = [held for _, held in folds(range(len(examples)), FOLDS)] or [[0]]
    moments = [
        sum((_moments(probe, examples[i], weights) for i in group), torch.zeros(()))
        for group in groups
    ]
    total = sum(moments, torch.zeros(()))
    sample_weight = sample_weights(each.labels for each in examples)
    _solve(probe, total, sample_weight.sum())

    emissions: dict[int, Emissions] = {}
    for group, own in zip(groups, moments, strict=True):
        judge = copy.deepcopy(probe)
        if (others := sample_weight.sum() - sample_weight[group].sum()) >= SNIPPET:
            _solve(judge, total - own, others)
        emissions |= {i: judge(examples[i].features().to(probe.bias)) for i in group}
    return [emissions[i] for i in range(len(examples))]


def _one_hot(labels: Tensor, phases: int) -> Tensor:
    """[T, phases], all zero where the label is unknown."""
    return F.one_hot(labels + 1, phases + 1)[:, 1:].float()


def _fit_centring(centring: Centring, examples: Sequence[Example], phases: int) -> None:
    mean, variance = torch.zeros(2, len(centring.mean))
    sums, counts = torch.zeros(phases, len(mean)), torch.zeros(phases, 1)
    for each in examples:
        features, targets = each.features(), _one_hot(each.labels, phases)
        mean += features.mean(0) / len(examples)
        variance += features.var(0, correction=0) / len(examples)
        sums += targets.T @ features
        counts += targets.sum(0)[:, None]
    scale = floored_scale(variance)
    looks = (sums - counts * mean) / counts.clamp(min=1) / scale
    centring.load_state_dict({"mean": mean, "scale": scale, "looks": looks})


def _moments(probe: RidgeProbe, example: Example, weights: Tensor) -> Tensor:
    """The weighted second moments of [centred features, one-hot phase]."""
    targets = _one_hot(example.labels, len(weights)).to(weights)
    rows = torch.cat([probe.centre(example.features().to(weights)), targets], 1)
    return (rows.T @ (rows * (targets @ weights)[:, None])).double()


def _solve(probe: RidgeProbe, moments: Tensor, videos: float) -> None:
    """Ridge regression on the one-hot phases."""
    size = len(probe.weight)
    shares = moments[size:, size:].diagonal()
    taught = shares > 1e-9
    second, cross, shares = (
        part / shares.sum() for part in (moments[:size, :size], moments[:size, size:], shares)
    )
    mean = cross.sum(1)
    penalty = (CAUSAL_PENALTY if isinstance(probe, CausalProbe) else OFFLINE_PENALTY) / videos
    covariance = second - mean.outer(mean) + penalty * torch.eye(size).to(mean)
    phase_means = (cross / shares.clamp(min=1e-9)).T
    weight = torch.linalg.solve(covariance, (phase_means - mean).T * taught / taught.sum())
    if not isinstance(probe, CausalProbe):
        # Each phase's score gets a mean square of about 1 over the time of a recording.
        expected = phase_means @ weight
        noise = (weight * ((second - cross @ phase_means) @ weight)).sum(0)
        weight /= (probe.prior.share.double() @ expected.square() + noise).clamp(min=1e-12).sqrt()
    probe.weight.copy_(weight)
    probe.bias.copy_(-mean @ weight)
    probe.expected.copy_(phase_means @ weight)
    probe.taught.copy_(taught)
    probe.plain.fill_(PLAIN * min(1, (videos + 1) / 4))


def count_prior(prior: TransitionPrior, videos: Sequence[NDArray[np.int64]]) -> None:
    """Fill `prior` from each video's labels [T], which are -1 where unknown."""
    count = len(prior.first)
    first, last = np.full((2, count), UNSEEN_END)
    following = UNSEEN_CHANGE * (1 - np.eye(count))
    share, time, visits = np.zeros((3, count))
    every_length, every_weight = [], []
    # A few marked seconds say little of order and length, so fuller annotations outweigh them.
    for labels, weight in zip(videos, sample_weights(videos) ** 2, strict=True):
        known = np.flatnonzero(labels >= 0)
        if not len(known):
            continue
        # A gap between two phases is shared between them.
        changes = np.flatnonzero(np.diff(labels[known]))
        edges = np.r_[known[0], (known[changes] + known[changes + 1] + 1) // 2, known[-1] + 1]
        phases, lengths = labels[known[np.r_[0, changes + 1]]], np.diff(edges)
        first[phases[0]] += weight * (known[0] <= NEAR * len(labels))
        last[phases[-1]] += weight * (known[-1] + 1 >= (1 - NEAR) * len(labels))
        np.add.at(following, (phases[:-1], phases[1:]), weight)
        np.add.at(visits, phases, weight)
        np.add.at(time, phases, weight * lengths)
        np.add.at(share, phases, weight * lengths / len(labels))
        every_length += lengths.tolist()
        every_weight += [weight] * len(lengths)

    typical = np.quantile(every_length, 0.5, weights=every_weight, method="inverted_cdf")
    share = np.maximum(share / share.sum(), 1e-3)
    # Ending the recording is one way to leave a phase, so a last phase seldom leads to another.
    following /= following.sum(axis=1, keepdims=True) + last[:, None]
    values = {
        "first": first / first.sum(),
        "last": last / last.sum(),
        "following": following,
        "length": (time + 1e-3 * typical) / (visits + 1e-3),
        "share": share,
        "typical": typical,
    }
    prior.load_state_dict({name: torch.as_tensor(value) for name, value in values.items()})
