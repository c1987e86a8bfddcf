"""The one loop that trains every temporal model, on a whole video a step."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from surgphase.config.sections import Schedule, TemporalSettings
from surgphase.core.progress import progress
from surgphase.models.probe import Emissions, floored_scale
from surgphase.models.registry import create_model
from surgphase.models.runtime import device
from surgphase.models.student import Student
from surgphase.models.teacher import Teacher
from surgphase.models.temporal import Kind, TemporalModel
from surgphase.training import Curve
from surgphase.training.calibration import fit_calibration
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.examples import Example, sample_weights
from surgphase.training.optimiser import BestCheckpoint, Optimiser
from surgphase.training.probe import fit_causal_probe, fit_outside
from surgphase.training.self_training import fit_offline_probe


def fit(
    module: nn.Module,
    loss_of: Callable[[int], Tensor],
    videos: int,
    schedule: Schedule,
    seed: int,
    description: str,
    score: Callable[[], float] | None = None,
    journal: Journal = NO_JOURNAL,
) -> None:
    """Train on `loss_of(video index)` in shuffled epochs. `score` chooses the checkpoint."""
    steps = schedule.total_steps(videos, videos)
    optimiser = Optimiser([{"params": list(module.parameters())}], schedule, steps, videos)
    checkpoint = BestCheckpoint(module.eval(), steps, score)
    checkpoint.after(0)
    shuffler = random.Random(seed)
    order = [
        i for _ in range(0, steps, videos) for i in shuffler.sample(range(videos), videos)[::-1]
    ]
    curve = Curve(optimiser.curve, checkpoint.curve)
    for step in progress(journal.steps(steps, [optimiser, checkpoint], curve), description):
        module.train()
        optimiser.step([loss_of(order[step])])
        module.eval()
        checkpoint.after(step + 1)


def train_temporal(
    kind: Kind,
    examples: Sequence[Example],
    validation: Sequence[Example],
    phases: int,
    settings: TemporalSettings,
    seed: int,
    journal: Journal = NO_JOURNAL,
    base: Teacher | None = None,
) -> Teacher | Student:
    """A trained model. `validation` only chooses the checkpoint, and may be empty.

    With another workspace's teacher as `base`, training goes on from that, and needs no example.
    """
    torch.manual_seed(seed)
    model: Teacher | Student
    if base is None:
        size, sizes = examples[0].features().shape[1], (phases, settings.hidden, settings.dropout)
        model = create_model(kind, size, *sizes, settings.priors).to(device())
    else:
        arguments: dict[str, Any] = base.arguments
        model = create_model(**arguments).to(device())
        model.load_state_dict(base.state_dict())
    fit_outside(model, examples)
    unseen: list[Emissions] = []
    if isinstance(model, Teacher) and model.probe is not None:
        unseen = fit_offline_probe(model, examples, adopted=base is not None)
        if model.crf is not None:
            model.probe.prior.start(model.crf)
    elif model.probe is not None:
        unseen = fit_causal_probe(model, examples)
    if not examples:
        return model.eval()

    sample_weight = sample_weights(each.labels for each in examples).tolist()
    restraint = settings.restraint / sum(sample_weight) if unseen else 0.0

    def loss_of(index: int) -> Tensor:
        emissions = unseen[index] if unseen else model.emissions(examples[index].features())
        loss: Tensor = sample_weight[index] * model.loss(
            emissions, examples[index].labels.to(device()), restraint
        )
        return loss

    def score() -> float:
        return accuracy([model.label(each.features()).phases for each in validation], validation)

    chooser = score if validation else None
    fit(model, loss_of, len(examples), settings, seed, f"Training {kind}", chooser, journal)
    if isinstance(model, Student) and unseen:
        held = [i for i, each in enumerate(examples) if each.manual]
        judged = [(model.stream().decide(unseen[i]), examples[i].scorable) for i in held]
        model.calibration.copy_(fit_calibration(judged if len(examples) > 1 else []))
    return model


def accuracy(predictions: Sequence[object], examples: Sequence[Example]) -> float:
    """The mean over videos of the share of known labels that their guessed phases [T] match."""
    shares = [
        (torch.as_tensor(prediction) == each.labels).sum() / (each.labels >= 0).sum().clamp(min=1)
        for prediction, each in zip(predictions, examples, strict=True)
    ]
    return float(torch.stack(shares).mean())


def train_classifier(
    examples: Sequence[Example],
    validation: Sequence[Example],
    phases: int,
    settings: TemporalSettings,
    seed: int,
) -> TemporalModel:
    """Learnt on standardised features, so that one schedule suits any backbone's scale."""
    moments = [torch.stack(torch.var_mean(e.features(), 0, correction=0)) for e in examples]
    variances, means = torch.stack(moments, 1)
    mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
    scale = floored_scale(variance)

    def standardised(example: Example) -> Example:
        return example._replace(features=lambda: (example.features() - mean) / scale)

    train, val = list(map(standardised, examples)), list(map(standardised, validation))
    model = train_temporal("cnn", train, val, phases, settings, seed)
    with torch.no_grad():  # From here on it takes features as they are.
        model.head.weight.div_(scale.to(model.head.weight))
        model.head.bias.sub_(model.head.weight @ mean.to(model.head.weight))
    return model
