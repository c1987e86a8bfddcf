"""Fitting a probe's prior and its ridge regression in closed form, a video at a time."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from surgphase.errors import UserError
from surgphase.models.priors import UNSEEN, TransitionPrior
from surgphase.models.probe import Centring, Emissions, RidgeProbe, floored_scale
from surgphase.models.student import Filtering
from surgphase.models.temporal import PhaseModel
from surgphase.training.examples import SNIPPET, Example, folds, sample_weights

PENALTY = 10.0  # The ridge penalty with one video. More videos need less.
# The misfit that counts as plain, with three videos or more. Fewer show mostly their own look.
PLAIN = 0.3
FOLDS = 5
# The filter's settings are those of these that do best on this many cross-validated videos.
FILTERINGS = [
    Filtering(weight, haste=haste) for weight in (120, 85, 170) for haste in (1, 0.7, 1.5)
]
TRIED_ON = 8
UNSEEN_END = 1e-2  # What a first or last phase that no annotation shows counts for.
# A partial annotation shows how an operation opens or closes if it reaches this near that end.
NEAR = 0.1
INHERITED = 2.0  # The annotations that another workspace's prior counts for


def fit_outside(model: PhaseModel, examples: Sequence[Example]) -> None:
    """The annotated examples show the operative field. The others are its pool."""
    annotated = [(each.features, each.labels) for each in examples if each.manual]
    pool = [each.features for each in examples if not each.manual]
    model.outside.fit(annotated, pool, model.phases)


@torch.no_grad()
def inside_only(model: PhaseModel, example: Example) -> Example:
    """Without its outside views, and the time that is said to have no operation."""
    kept = ~model.outside.views(example.features()).cpu() & (example.labels != model.phases)
    if not (kept & (example.labels >= 0)).any():  # A person's word outweighs the detector's.
        kept = example.labels != model.phases
    return Example(lambda: example.features()[kept], example.labels[kept], example.manual)


def phase_examples(model: PhaseModel, examples: Sequence[Example]) -> list[Example]:
    """The inside views of those that label a phase."""
    inside = (inside_only(model, each) for each in examples)
    return [each for each in inside if (each.labels >= 0).any()]


@torch.no_grad()
def fit_causal_probe(model: PhaseModel, examples: Sequence[Example]) -> list[Emissions]:
    """Fit the probe, and return each example's emissions from a classifier that did not learn it.

    A classifier is nearly always right on its own videos, which would teach a recurrent layer
    nothing. A video with only snippets or nothing beside it gets its own classifier's emissions.
    """
    probe = model.probe
    assert probe is not None
    inside = [inside_only(model, each) for each in examples]
    fit_prior(model, examples)
    fit_centring(probe.centring, [each for each in inside if len(each.labels)])
    groups = [held for _, held in folds(range(len(examples)), FOLDS)] or [[0]]
    moments = _moments(probe, inside, groups)
    total = torch.stack(moments).sum(0)
    sample_weight = sample_weights(each.labels for each in examples)
    _solve(probe, total, sample_weight.sum())

    judges: dict[int, RidgeProbe] = {}
    for group, own in zip(groups, moments, strict=True):
        judge = copy.deepcopy(probe)
        if (others := sample_weight.sum() - sample_weight[group].sum()) >= SNIPPET:
            _solve(judge, total - own, others)
        judges |= dict.fromkeys(group, judge)

    def emissions(i: int, filtering: Filtering) -> Emissions:
        judges[i].load_state_dict({"filtering": torch.tensor(filtering)}, strict=False)
        features = examples[i].features().to(probe.bias)
        return judges[i].forward(features, model.outside(features))

    def right(filtering: Filtering) -> float:
        pairs = ((emissions(i, filtering).logits.cpu(), examples[i].labels) for i in fullest)
        return sum(float((logits.argmax(1) == labels).float().mean()) for logits, labels in pairs)

    fullest = np.argsort(-sample_weight, kind="stable")[:TRIED_ON].tolist()
    chosen = max(FILTERINGS, key=right) if len(examples) > 1 else Filtering()
    probe.load_state_dict({"filtering": torch.tensor(chosen)}, strict=False)
    return [emissions(i, chosen) for i in range(len(examples))]


def fit_ridge(probe: RidgeProbe, examples: Sequence[Example]) -> None:
    """On inside views, with the standardisation that the probe has."""
    _fit_looks(probe.centring, examples)
    [moments] = _moments(probe, examples, [list(range(len(examples)))])
    _solve(probe, moments, sample_weights(each.labels for each in examples).sum())


def fit_centring(centring: Centring, examples: Sequence[Example]) -> None:
    moments = [torch.stack(torch.var_mean(e.features(), 0, correction=0)) for e in examples]
    variance, mean = torch.stack(moments).mean(0)
    centring.mean.copy_(mean)
    centring.scale.copy_(floored_scale(variance))
    _fit_looks(centring, examples)


def one_hot(labels: Tensor, phases: int) -> Tensor:
    """[T, phases], all zero where the label is no phase."""
    return F.one_hot(labels + 1, phases + 2)[:, 1:-1].float()


def _fit_looks(centring: Centring, examples: Sequence[Example]) -> None:
    sums, counts = torch.zeros(centring.looks.shape), torch.zeros(len(centring.looks), 1)
    for each in examples:
        targets = one_hot(each.labels, len(counts))
        sums += targets.T @ each.features()
        counts += targets.sum(0)[:, None]
    means = (sums / counts.clamp(min=1)).to(centring.looks)
    centring.looks.copy_(centring.standardise(means) * (counts > 0).to(means))


def _moments(
    probe: RidgeProbe, examples: Sequence[Example], groups: Sequence[Sequence[int]]
) -> list[Tensor]:
    """Each group's second moments of [centred features, one-hot phase]. Phases weigh the same."""
    targets = [one_hot(each.labels, len(probe.bias)).to(probe.bias) for each in examples]
    counts = torch.cat(targets).sum(0)
    weights = torch.where(counts > 0, 1 / counts, 0)

    def of(i: int) -> Tensor:
        rows = torch.cat([probe.centre(examples[i].features().to(weights)), targets[i]], 1)
        return (rows.T @ (rows * (targets[i] @ weights)[:, None])).double()

    return [sum(map(of, group[1:]), of(group[0])) for group in groups]


def _solve(probe: RidgeProbe, moments: Tensor, videos: float) -> None:
    """Ridge regression on the one-hot phases."""
    size = len(probe.weight)
    shares = moments[size:, size:].diagonal()
    taught = shares > 1e-9
    second, cross, shares = (
        part / shares.sum() for part in (moments[:size, :size], moments[:size, size:], shares)
    )
    mean = cross.sum(1)
    covariance = second - mean.outer(mean) + PENALTY / videos * torch.eye(size).to(mean)
    phase_means = (cross / shares.clamp(min=1e-9)).T
    weight = torch.linalg.solve(covariance, (phase_means - mean).T * taught / taught.sum())
    probe.weight.copy_(weight)
    probe.bias.copy_(-mean @ weight)
    probe.taught.copy_(taught)
    probe.plain.fill_(PLAIN * min(1, (videos + 1) / 4))


def fit_prior(model: PhaseModel, examples: Sequence[Example], inherit: bool = False) -> None:
    """Nobody needs to mark a lead-in, so the unannotated time with no operation is found first."""
    assert model.probe is not None
    # With another workspace's teacher, there may be no annotation at all.
    counted = [each for each in examples if each.manual] or examples
    rough = copy.deepcopy(model.probe.prior)
    count_prior(rough, [each.labels.numpy() for each in counted], inherit)

    def states(example: Example) -> NDArray[np.int64]:
        labels = example.labels.numpy()
        idle = rough.idle(model.outside.forward(example.features()), labels) > 0.5
        return np.where(idle, model.phases, labels)

    count_prior(model.probe.prior, list(map(states, counted)), inherit)


def count_prior(
    prior: TransitionPrior, videos: Sequence[NDArray[np.int64]], inherit: bool = False
) -> None:
    """Fill `prior` from each video's labels [T]. With `inherit`, build on what it holds."""
    count = len(prior.first)
    first, last = np.full((2, count), UNSEEN_END)
    following = UNSEEN * (1 - np.eye(count))
    logs, visits = np.zeros((2, count))
    if inherit:
        old = {name: each.double().numpy(force=True) for name, each in prior.named_buffers()}
        visits += INHERITED * old["share"] / old["length"] * (old["share"] @ old["length"])
        visits = visits.clip(max=INHERITED)
        first += INHERITED * old["first"]
        following += visits[:, None] * old["following"]
        last += visits * (1 - old["following"].sum(1))
        logs += visits * np.log(old["length"])
    # A few marked seconds say little of order and length, so fuller annotations outweigh them.
    videos = [each for each in videos if ((each >= 0) & (each < count)).any()]
    coverage = sample_weights(each[each != count] for each in videos) if videos else np.empty(0)
    for labels, worth in zip(videos, coverage**2, strict=True):
        for operation in _operations(labels, count):
            known = np.flatnonzero(operation >= 0)
            # A gap between two phases is shared between them.
            changes = np.flatnonzero(np.diff(operation[known]))
            phases = operation[known[np.r_[0, changes + 1]]]
            near = max(NEAR * len(operation), np.diff(known).max(initial=0))
            opens, closes = known[0] <= near, len(operation) - known[-1] <= near + 1
            start, stop = 0 if opens else known[0], len(operation) if closes else known[-1] + 1
            lengths = np.diff(np.r_[start, (known[changes] + known[changes + 1] + 1) // 2, stop])
            # A clip of one phase is no whole operation, and its edges cut that phase off.
            weight = worth * (UNSEEN if opens and closes and len(phases) == 1 else 1)
            first[phases[0]] += weight * opens
            last[phases[-1]] += weight * closes
            np.add.at(following, (phases[:-1], phases[1:]), weight)
            np.add.at(visits, phases, weight)
            np.add.at(logs, phases, weight * np.log(lengths))
    if not visits.any():
        raise UserError("the annotations mark only time with no operation. Annotate some phases.")

    typical = logs.sum() / visits.sum()
    length = np.exp((logs + typical) / (visits + 1))  # One visit says little of a phase's length.
    share = length * (visits + UNSEEN)
    values = {
        "first": first / first.sum(),
        # Ending the operation is one way to leave a phase, so a last one seldom leads to another.
        "following": following / (following.sum(axis=1) + last)[:, None],
        "length": length,
        "share": share / share.sum(),
        "typical": np.exp(typical),
    }
    prior.load_state_dict({name: torch.as_tensor(value) for name, value in values.items()})


def _operations(labels: NDArray[np.int64], idle: int) -> list[NDArray[np.int64]]:
    """Another begins where the first phase comes back after time with no operation."""
    active = np.flatnonzero(labels != idle)
    known = active[labels[active] >= 0]
    phases, paused = labels[known], np.diff(np.cumsum(labels == idle)[known]) > 0
    anew = known[1:][paused & (phases[1:] == phases[0]) & (phases[:-1] != phases[0])]
    return np.split(labels[active], active.searchsorted(anew))
