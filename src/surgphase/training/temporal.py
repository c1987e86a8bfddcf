"""The one loop that trains every temporal model, on a whole video a step."""

import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from surgphase.config.sections import Schedule, TemporalSettings
from surgphase.core.progress import progress
from surgphase.models.probe import Emissions, floored_scale
from surgphase.models.registry import create_model
from surgphase.models.runtime import device
from surgphase.models.temporal import Kind, TemporalModel
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.examples import Example, sample_weights
from surgphase.training.optimiser import BestCheckpoint, Curve, Optimiser
from surgphase.training.probe import fit_probe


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
) -> TemporalModel:
    """A trained model. `validation` only chooses the checkpoint, and may be empty."""
    torch.manual_seed(seed)
    size = examples[0].features().shape[1]
    model = create_model(kind, size, phases, settings.hidden, settings.dropout, settings.priors)
    model.to(device())
    unseen: list[Emissions] = []
    if model.probe is not None:
        unseen = fit_probe(model.probe, examples)
        if model.crf is not None:
            model.probe.prior.start(model.crf)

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
