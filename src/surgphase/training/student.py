"""The live models: their probe in closed form, a video at a time, and then the layers above it."""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgphase.config.sections import Schedule, StudentSettings
from surgphase.models.forward_filter import CausalProbe, Emissions, ForwardFilter
from surgphase.models.labels import WHOLE, one_hot, phase_labels, sample_weights
from surgphase.models.runtime import device
from surgphase.models.student import CausalModel, Student
from surgphase.training.calibration import fit_calibration
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.examples import Example, accuracy, folds, require_variation
from surgphase.training.temporal import fit

PENALTY = 10.0  # The ridge penalty with one video. More videos need less.
# The distance that counts as near, with three videos or more. Fewer show mostly their own look.
NEAR_MEAN = 0.3
FOLDS = 5

type Outputs = tuple[list[Tensor], Tensor, Tensor]  # Each stage's logits, what they add to, labels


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
    model = Student("cnn-lstm", width, *sizes, settings.priors)
    trainer = Trainer(model, examples, validation, settings.restraint, seed)
    trainer.fit("cnn-lstm", model, lambda x, y: ([model(x)[0]], x.logits, y), settings, journal)
    trainer.calibrate()
    return model


def train_classifier(
    examples: Sequence[Example],
    validation: Sequence[Example],
    phases: int,
    schedule: Schedule,
    seed: int,
) -> Student:
    """The CNN's own. It learns on standardised features, so one schedule suits any backbone."""
    mean, scale = _standardisation(examples)

    def standardised(example: Example) -> Example:
        return example._replace(features=lambda: (example.features() - mean) / scale)

    torch.manual_seed(seed)
    model = Student("cnn", len(mean), phases, 0, 0.0, False)
    train, val = list(map(standardised, examples)), list(map(standardised, validation))
    trainer = Trainer(model, train, val, 0.0, seed)
    trainer.fit("cnn", model, lambda x, y: ([model(x)[0]], x.logits, y), schedule, NO_JOURNAL)
    with torch.no_grad():  # From here on it takes features as they are.
        model.head.weight.div_(scale.to(model.head.weight))
        model.head.bias.sub_(model.head.weight @ mean.to(model.head.weight))
    return model


class Trainer:
    """Fits a model's probe at once. With one, `penalty` weighs the square of what layers add."""

    def __init__(
        self,
        model: CausalModel,
        examples: Sequence[Example],
        validation: Sequence[Example],
        penalty: float,
        seed: int,
    ) -> None:
        self._model, self._examples, self._validation = model, examples, validation
        self._weights = sample_weights((each.labels for each in examples), model.phases).tolist()
        self._unseen, self._seed = fit_probe(model.to(device()).eval(), examples), seed
        self._penalty = penalty / sum(self._weights) if model.probe else 0.0

    def fit(
        self,
        name: str,
        module: nn.Module,
        forward: Callable[[Emissions, Tensor], Outputs],
        schedule: Schedule,
        journal: Journal,
        predict: Callable[[Tensor], object] | None = None,
    ) -> None:
        """Train a part of the model. Validation scores `predict`, or else the whole model."""
        model, examples, validation = self._model, self._examples, self._validation
        predict = predict or (lambda features: model.label(features).phases)

        def loss_of(i: int) -> Tensor:
            emissions = self._unseen[i] if model.probe else model.emissions(examples[i].features())
            known = phase_labels(examples[i].labels, model.phases).to(device())
            stages, prior, labels = forward(emissions, known)
            total, count = prior.new_zeros(()), (labels >= 0).sum().clamp(min=1)
            for logits in stages:
                each = F.cross_entropy(
                    logits.movedim(-1, 1), labels, ignore_index=-1, reduction="sum"
                )
                total += each / count + self._penalty * F.mse_loss(logits, prior)
            return total * float(self._weights[i])

        @torch.no_grad()
        def score() -> float:
            return accuracy([predict(each.features()) for each in validation], validation)

        title, chooser = f"Training {name}", score if validation else None
        fit(module, loss_of, len(examples), schedule, self._seed, title, chooser, journal)

    def calibrate(self) -> None:
        """On the manual labels of videos that the classifier did not learn, if there are any."""
        if len(self._unseen) < 2:
            return
        judged = []
        for emissions, each in zip(self._unseen, self._examples, strict=True):
            if each.manual:
                stream = self._model.stream()
                judged.append((stream.decide(emissions).then(stream.finish()), each.scorable))
        self._model.calibrate(*fit_calibration(judged))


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
    groups = [held for _, held in folds(range(len(examples)), FOLDS)] or [[0]]
    moments = _moments(probe, [e.inside(model.outside, model.phases) for e in examples], groups)
    weights = sample_weights((each.labels for each in examples), model.phases)
    _solve(probe, moments.sum(0), weights.sum())

    unseen: dict[int, Emissions] = {}
    for group, own in zip(groups, moments, strict=True):
        other = copy.deepcopy(probe)
        if (others := weights.sum() - weights[group].sum()) >= WHOLE:
            _solve(other, moments.sum(0) - own, others)
        unseen |= {i: model.emissions(examples[i].features(), ForwardFilter(other)) for i in group}
    return [unseen[i] for i in range(len(examples))]


def _standardisation(examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    """The mean, and the deviation within a video, floored so that no dead feature dominates."""
    moments = [torch.stack(torch.var_mean(e.features(), 0, correction=0)) for e in examples]
    variance, mean = torch.stack(moments).mean(0)
    return mean, (variance + 0.01 * variance.mean() + 1e-12).sqrt()


def _moments(
    probe: CausalProbe, examples: Sequence[Example], groups: Sequence[Sequence[int]]
) -> Tensor:
    """Fit the means, and give each group's second moments of [centred features, one-hot phase]."""
    mean, scale = _standardisation([each for each in examples if len(each.labels)])
    probe.load_state_dict({"mean": mean, "scale": scale}, strict=False)
    counts = sum(one_hot(each.labels, len(probe.bias)).sum(0) for each in examples)
    weights = 1 / torch.as_tensor(counts).to(probe.bias).clamp(min=1)  # Phases weigh the same.
    size = sum(probe.weight.shape)
    moments = weights.new_zeros(len(groups), size, size, dtype=torch.float64)
    for total, group in zip(moments, groups, strict=True):
        for each in (examples[i] for i in group):
            x, targets = each.features().to(weights), one_hot(each.labels, len(weights)).to(weights)
            rows = torch.cat([probe.centre(x), targets], 1)
            total += rows.T @ (rows * (targets @ weights)[:, None])
            probe.class_means += (targets * weights).T @ probe.standardise(x)
    return moments


def _solve(probe: CausalProbe, moments: Tensor, videos: float) -> None:
    """Ridge regression on the one-hot phases."""
    size = len(probe.weight)
    moments = moments / moments[size:, size:].sum()
    cross, shares = moments[:size, size:], moments[size:, size:].diagonal()
    mean, seen = cross.sum(1), shares > 1e-9
    ridge = PENALTY / videos * torch.eye(size).to(mean)
    contrasts = (cross / shares.clamp(min=1e-9) - mean[:, None]) * seen / seen.sum()
    weight = torch.linalg.solve(moments[:size, :size] - mean.outer(mean) + ridge, contrasts)
    probe.load_state_dict({"weight": weight, "bias": -mean @ weight, "seen": seen}, strict=False)
    probe.near.fill_(NEAR_MEAN * min(1, (videos + 1) / 4))
