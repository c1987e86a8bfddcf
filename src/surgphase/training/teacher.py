"""The teacher: trained on annotations, then on the pool, and judged on videos that it never saw."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from surgphase.config.sections import Schedule, TemporalSettings
from surgphase.models.labels import WHOLE, allowed, coverage, sample_weights
from surgphase.models.runtime import device
from surgphase.models.teacher import Teacher
from surgphase.models.temporal import Kind, Prediction, calibrated
from surgphase.training.calibration import fit_calibration
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.examples import Example, accuracy, require_variation
from surgphase.training.temporal import fit

# Marginals are too sure. Their logits are scaled by SURE, and by half that with HALF_SURE videos.
SURE, HALF_SURE = 0.75, 1.0


def train_teacher(
    examples: Sequence[Example],
    validation: Sequence[Example],
    phases: int,
    settings: TemporalSettings,
    seed: int,
    journal: Journal = NO_JOURNAL,
    base: Teacher | None = None,
    kind: Kind = "cnn-bilstm-crf",
) -> Teacher:
    """From annotations, on top of another workspace's teacher if there is a `base`.

    With priors, the network is left for `self_train`, since it learns from the pool too.
    """
    torch.manual_seed(seed)
    if base:
        teacher = Teacher(**base.arguments)
        # A network with no weight has learnt nothing, and may be all zeros.
        network = ("network", "components") if base.network_weight else ()
        kept = ("outside", "familiarity", "calibration", *network)
        state = {name: each for name, each in base.state_dict().items() if name.startswith(kept)}
        teacher.load_state_dict(state, strict=False)
    else:
        require_variation(examples)
        width, sizes = examples[0].features().shape[1], (phases, settings.hidden, settings.dropout)
        teacher = Teacher(kind, width, *sizes, settings.priors)
    teacher.to(device()).eval()

    weights = sample_weights((each.labels for each in examples), phases, adopted=bool(base))
    whole = [each for each, weight in zip(examples, weights, strict=True) if weight >= WHOLE]
    if whole:
        teacher.outside.fit([each[:2] for each in whole], phases)
        inside = (each.inside(teacher.outside, phases).features() for each in whole)
        teacher.familiarity.fit(inside, len(whole))
    if teacher.semi_markov:
        videos = [(teacher.observe(each.features()), each.labels) for each in examples]
        teacher.semi_markov.fit(videos, base.semi_markov if base else None)
    elif examples:
        _train_network(teacher, examples, weights.tolist(), validation, settings, seed, journal)
    if not base:
        teacher.calibrate(SURE * weights.sum() / (weights.sum() + HALF_SURE))
    return teacher


def self_train(
    teacher: Teacher,
    videos: Mapping[str, Example],
    validation: Sequence[Example],
    rounds: int,
    schedule: Schedule,
    seed: int,
    journal: Journal = NO_JOURNAL,
) -> dict[str, Tensor]:
    """Teach it in place, from annotated videos and the pool alike: the pool's labels are all -1.

    Returns each video's share of the prototypes, for labelling it without. An unfamiliar video with
    no label teaches nothing.
    """
    if not (model := teacher.semi_markov):
        return {}
    # In order of name, so that a new label does not shuffle the network's training.
    kept = {
        name: each
        for name, each in sorted(videos.items())
        if (each.labels >= 0).any() or not teacher.unfamiliar(teacher.observe(each.features()))
    }
    teacher.outside.fit([each[:2] for each in kept.values()], teacher.phases)
    observed = [(teacher.observe(each.features()), each.labels) for each in kept.values()]
    shares = model.self_train(observed, rounds)
    model.fit_signal([video for video, _ in observed], shares)

    examples, weights, operations, given = [], [], [], []
    for (video, known), own in zip(observed, shares, strict=True):
        posterior = model.predict_proba(video, known, own)
        labels = posterior.states(known)
        given.append(labels.where((known >= 0) | (labels == teacher.phases), -1))
        shown = coverage(given[-1], teacher.phases)
        sure = posterior.phases.amax(1) > teacher.hyperparameters.sure
        labels = labels.where(sure | (known >= 0), -1)
        for each in posterior.operations:
            operations.append(video.features[video.inside(each)])
            examples.append(Example(partial(teacher.inputs, video, posterior, each), labels[each]))
            weights.append(shown + (1 - shown) * teacher.hyperparameters.pseudo_label)
    annotated = float(sample_weights(given, teacher.phases, adopted=True).sum())
    # Another workspace's network stays until the annotations here outweigh its own.
    weight = annotated / (annotated + teacher.hyperparameters.takeover)
    steps = schedule.total_steps(annotated, len(examples))
    if annotated >= WHOLE and weight > teacher.network_weight and steps:
        teacher.fit_inputs(operations, weight)
        _train_network(teacher, examples, weights, validation, schedule, seed, journal, annotated)
    return dict(zip(kept, shares, strict=True))


def _train_network(
    teacher: Teacher,
    examples: Sequence[Example],
    weights: Sequence[float],
    validation: Sequence[Example],
    schedule: Schedule,
    seed: int,
    journal: Journal,
    annotated: float | None = None,
) -> None:
    """The examples' features are the network's inputs. The validation videos' are the CNN's."""
    unseen = [teacher.observe(each.features()) for each in validation]

    def loss_of(index: int) -> Tensor:
        mask = allowed(examples[index].labels, teacher.phases)
        return weights[index] * teacher.network.loss(examples[index].features(), mask)

    def score() -> float:
        return accuracy([teacher.decode(each).phases for each in unseen], validation)

    torch.manual_seed(seed)
    title, chooser = f"Training {teacher.arguments['kind']}", score if validation else None
    fit(teacher.network, loss_of, len(examples), schedule, seed, title, chooser, journal, annotated)


def calibrate_on_folds(
    teacher: Teacher, folds: Sequence[Sequence[tuple[Prediction, Tensor]]]
) -> list[list[Prediction]]:
    """From each fold's predictions for the videos that it held out, and their labels.

    Returns those predictions as the other folds would have calibrated them.
    """
    teacher.calibrate(*fit_calibration([each for fold in folds for each in fold]))
    result = []
    for own in folds:
        others = fit_calibration([each for fold in folds if fold is not own for each in fold])
        result.append(
            [
                Prediction(phases, calibrated(torch.from_numpy(confidence), *others).numpy())
                for (phases, confidence), _ in own
            ]
        )
    return result
