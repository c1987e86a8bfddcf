"""The student: its probe in closed form, a video at a time, and then the layers above it."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgphase.config.sections import Schedule, StudentSettings
from surgphase.models.labels import WHOLE, one_hot, phase_labels, sample_weights
from surgphase.models.runtime import device
from surgphase.models.student import CausalModel, CausalProbe, Emissions, Filtering, Student
from surgphase.training.calibration import fit_calibration
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.examples import Example, accuracy, folds, require_variation
from surgphase.training.temporal import fit

PENALTY = 10.0  # The ridge penalty with one video. More videos need less.
# The distance that counts as near, with three videos or more. Fewer show mostly their own look.
NEAR_MEAN = 0.3
FOLDS = 5
# The filter's settings are those of these that do best on this many cross-validated videos.
FILTERINGS = [Filtering(weight, rate=rate) for weight in (120, 85, 170) for rate in (1, 0.7, 1.5)]
TRIED_ON = 8


def train_student(
    examples: Sequence[Example],
    validation: Sequence[Example],
    phases: int,
    settings: StudentSettings,
    seed: int,
    journal: Journal = NO_JOURNAL,
) -> Student:
    """The CNN-LSTM. `validation` only chooses the checkpoint, and may be empty."""
    torch.manual_seed(seed)
    width, sizes = examples[0].features().shape[1], (phases, settings.hidden, settings.dropout)
    model = Student("cnn-lstm", width, *sizes, settings.priors).to(device())
    unseen = fit_probe(model, examples)
    _train(model, examples, unseen, validation, settings, settings.restraint, seed, journal)
    if len(unseen) > 1:
        held = [i for i, each in enumerate(examples) if each.manual]
        judged = [(model.stream().decide(unseen[i]), examples[i].scorable) for i in held]
        model.calibrate(*fit_calibration(judged))
    return model


def train_classifier(
    examples: Sequence[Example],
    validation: Sequence[Example],
    phases: int,
    schedule: Schedule,
    seed: int,
) -> Student:
    """The CNN's own. It learns on standardised features, so one schedule suits any backbone."""
    variances, means = _feature_moments(examples)
    mean, scale = means.mean(0), _floored_scale(variances.mean(0) + means.var(0, correction=0))

    def standardised(example: Example) -> Example:
        return example._replace(features=lambda: (example.features() - mean) / scale)

    torch.manual_seed(seed)
    model = Student("cnn", len(mean), phases, 0, 0.0, False).to(device())
    train, val = list(map(standardised, examples)), list(map(standardised, validation))
    _train(model, train, [], val, schedule, 0.0, seed, NO_JOURNAL)
    with torch.no_grad():  # From here on it takes features as they are.
        model.head.weight.div_(scale.to(model.head.weight))
        model.head.bias.sub_(model.head.weight @ mean.to(model.head.weight))
    return model


def residual_loss(logits: Tensor, labels: Tensor, prior: Tensor, penalty: float) -> Tensor:
    """Cross-entropy per known label, plus the mean square of what is added to `prior`."""
    total = F.cross_entropy(
        logits.flatten(0, -2), labels.flatten(), ignore_index=-1, reduction="sum"
    )
    return total / (labels >= 0).sum().clamp(min=1) + penalty * F.mse_loss(logits, prior)


def _train(
    model: Student,
    examples: Sequence[Example],
    unseen: Sequence[Emissions],
    validation: Sequence[Example],
    schedule: Schedule,
    penalty: float,
    seed: int,
    journal: Journal,
) -> None:
    weights = sample_weights((each.labels for each in examples), model.phases).tolist()
    penalty = penalty / sum(weights) if unseen else 0.0

    def loss_of(index: int) -> Tensor:
        emissions = unseen[index] if unseen else model.emissions(examples[index].features())
        labels = phase_labels(examples[index].labels, model.phases).to(device())
        loss = residual_loss(model(emissions)[0], labels, emissions.logits, penalty)
        return loss * float(weights[index])

    def score() -> float:
        return accuracy([model.label(each.features()).phases for each in validation], validation)

    title, chooser = f"Training {model.arguments['kind']}", score if validation else None
    fit(model, loss_of, len(examples), schedule, seed, title, chooser, journal)


@torch.no_grad()
def fit_probe(model: CausalModel, examples: Sequence[Example]) -> list[Emissions]:
    """Fit the probe, and return each example's emissions from a classifier that did not learn it.

    A classifier is nearly always right on its own videos, which would teach a recurrent layer
    nothing. A video with only snippets or nothing beside it gets its own classifier's emissions.
    """
    require_variation(examples)
    model.outside.fit([each[:2] for each in examples], model.phases)
    if not (probe := model.probe):
        return []
    # With another workspace's teacher, there may be no annotation at all.
    counted = [each for each in examples if each.manual] or examples
    outside = [model.outside(each.features()) for each in counted]
    probe.prior.fit([each.labels.numpy() for each in counted], outside, None)
    inside = [each.inside(model.outside, model.phases) for each in examples]
    _fit_means(probe, [each for each in inside if len(each.labels)])
    groups = [held for _, held in folds(range(len(examples)), FOLDS)] or [[0]]
    moments = _moments(probe, inside, groups)
    total = torch.stack(moments).sum(0)
    sample_weight = sample_weights((each.labels for each in examples), model.phases)
    _solve(probe, total, sample_weight.sum())

    out_of_fold: dict[int, CausalProbe] = {}
    for group, own in zip(groups, moments, strict=True):
        other = copy.deepcopy(probe)
        if (others := sample_weight.sum() - sample_weight[group].sum()) >= WHOLE:
            _solve(other, total - own, others)
        out_of_fold |= dict.fromkeys(group, other)

    def emissions(i: int, filtering: Filtering) -> Emissions:
        out_of_fold[i].load_state_dict({"filtering": torch.tensor(filtering)}, strict=False)
        features = examples[i].features().to(probe.bias)
        return out_of_fold[i].forward(features, model.outside(features))

    def right(filtering: Filtering) -> float:
        pairs = ((emissions(i, filtering).logits.cpu(), examples[i].labels) for i in fullest)
        return sum(float((logits.argmax(1) == labels).float().mean()) for logits, labels in pairs)

    fullest = np.argsort(-sample_weight, kind="stable")[:TRIED_ON].tolist()
    chosen = max(FILTERINGS, key=right) if len(examples) > 1 else Filtering()
    probe.load_state_dict({"filtering": torch.tensor(chosen)}, strict=False)
    return [emissions(i, chosen) for i in range(len(examples))]


def _feature_moments(examples: Sequence[Example]) -> Tensor:
    """The variances and the means, [2, videos, features]."""
    moments = [torch.stack(torch.var_mean(e.features(), 0, correction=0)) for e in examples]
    return torch.stack(moments, 1)


def _floored_scale(variance: Tensor) -> Tensor:
    """Standard deviations, with a floor so that a nearly constant feature cannot dominate."""
    return (variance + 0.01 * variance.mean() + 1e-12).sqrt()


def _fit_means(probe: CausalProbe, examples: Sequence[Example]) -> None:
    variance, mean = _feature_moments(examples).mean(1)
    probe.mean.copy_(mean)
    probe.scale.copy_(_floored_scale(variance))
    sums, counts = torch.zeros(probe.class_means.shape), torch.zeros(len(probe.bias), 1)
    for each in examples:
        targets = one_hot(each.labels, len(counts))
        sums += targets.T @ each.features()
        counts += targets.sum(0)[:, None]
    means = (sums / counts.clamp(min=1)).to(probe.bias)
    probe.class_means.copy_(probe.standardise(means) * (counts > 0).to(means))


def _moments(
    probe: CausalProbe, examples: Sequence[Example], groups: Sequence[Sequence[int]]
) -> list[Tensor]:
    """Each group's second moments of [centred features, one-hot phase]. Phases weigh the same."""
    targets = [one_hot(each.labels, len(probe.bias)).to(probe.bias) for each in examples]
    counts = torch.cat(targets).sum(0)
    weights = torch.where(counts > 0, 1 / counts, 0)

    def of(i: int) -> Tensor:
        rows = torch.cat([probe.centre(examples[i].features().to(weights)), targets[i]], 1)
        return (rows.T @ (rows * (targets[i] @ weights)[:, None])).double()

    return [sum(map(of, group[1:]), of(group[0])) for group in groups]


def _solve(probe: CausalProbe, moments: Tensor, videos: float) -> None:
    """Ridge regression on the one-hot phases."""
    size = len(probe.weight)
    shares = moments[size:, size:].diagonal()
    seen = shares > 1e-9
    second, cross, shares = (
        part / shares.sum() for part in (moments[:size, :size], moments[:size, size:], shares)
    )
    mean = cross.sum(1)
    covariance = second - mean.outer(mean) + PENALTY / videos * torch.eye(size).to(mean)
    phase_means = (cross / shares.clamp(min=1e-9)).T
    weight = torch.linalg.solve(covariance, (phase_means - mean).T * seen / seen.sum())
    probe.weight.copy_(weight)
    probe.bias.copy_(-mean @ weight)
    probe.seen.copy_(seen)
    probe.near.fill_(NEAR_MEAN * min(1, (videos + 1) / 4))
