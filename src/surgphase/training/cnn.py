"""The loop that fine-tunes the CNN, as a classifier of single pictures."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms import InterpolationMode, v2

from surgphase.config.sections import PretrainSettings
from surgphase.core.progress import progress
from surgphase.models.backbone.cnn import CNN, picture_batch
from surgphase.models.backbone.network import cut, unfreeze
from surgphase.models.labels import coverage, phase_labels
from surgphase.models.outside import OutsideDetector
from surgphase.models.runtime import device, parallel_map, pictures_at_once, precision
from surgphase.training import Curve
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.optimiser import BestCheckpoint, Optimiser

VALIDATION_PICTURES = 256
BANK = 256  # The pictures whose activations are kept for reuse
OUTSIDE_SHARE = 0.125  # Of the pictures that are drawn, if there are outside views
REPULSION = 4.0  # An outside view's loss for each unit of cosine similarity to the operative field


class LabelledPictures(NamedTuple):
    """One video."""

    jpeg: Callable[[int], bytes]  # A sample's picture, by its index
    labels: NDArray[np.int64]  # [T]: phase indices, their number for no operation, -1 where unknown


def fine_tune(
    cnn: CNN,
    videos: Sequence[LabelledPictures],
    features: Sequence[Callable[[], Tensor]],
    validation: Sequence[LabelledPictures],
    phases: int,
    settings: PretrainSettings,
    seed: int,
    journal: Journal = NO_JOURNAL,
) -> CNN:
    """`cnn` with its top taught the phases. `features` fetch what it gives for each video now.

    A classifier would draw the outside views within a phase towards that phase, and hide them from
    any later detector. So they are found first, and are pushed away from the field's mean features
    instead. `settings.anchor` holds every augmented picture near the features that it has now.
    """
    train, held = _Samples(videos, phases, settings.balance), _Samples(validation, phases, 0)
    if not train.chances.any():
        return cnn
    untuned = torch.cat([fetch() for fetch in features])
    outside = _outside_views(videos, features, phases)
    chances = (1 - OUTSIDE_SHARE) * F.normalize(train.chances * ~outside, p=1, dim=0)
    field = (chances @ untuned).to(device())
    chances += OUTSIDE_SHARE * F.normalize(outside.float(), p=1, dim=0)

    network = cnn.network()
    tuned = unfreeze(network, cnn.architecture.frozen)
    cnn.architecture.quantise(network)
    lower, upper = cut(network)
    mixed = partial(torch.autocast, device().type, torch.bfloat16, precision() == torch.bfloat16)
    head = nn.Linear(len(field), phases, device=device())
    nn.init.zeros_(head.weight)  # Random errors from the head would scramble the features.
    nn.init.zeros_(head.bias)
    augment = _augmentation(settings.augmentation, cnn.architecture.size)
    criterion = nn.CrossEntropyLoss(reduction="none", label_smoothing=settings.label_smoothing)

    def trunk(pictures: Tensor) -> Tensor:
        with mixed():
            return lower(cnn.architecture.normalise(pictures))

    def top(activations: Tensor) -> Tensor:
        with mixed():
            return upper(activations).float()

    def draw(count: int) -> tuple[Tensor, Tensor]:
        drawn = chances.multinomial(count, True)
        parts = (torch.stack([*map(augment, each)]) for each in train.pictures(drawn))
        return drawn, torch.cat(list(parallel_map(trunk, parts)))

    def loss(drawn: Tensor, activations: Tensor) -> Tensor:
        """These samples' part of the batch's mean."""
        rows = top(activations)
        wrong = criterion(head(rows), train.labels[drawn].clamp(min=0).to(device()))
        alike = REPULSION * F.cosine_similarity(rows, field[None])
        moved = settings.anchor * (1 - F.cosine_similarity(rows, untuned[drawn].to(device())))
        return (alike.where(outside[drawn].to(device()), wrong) + moved).sum() / settings.batch_size

    score = None
    if held.chances.any():
        random = torch.Generator().manual_seed(seed)
        checked = held.chances.multinomial(VALIDATION_PICTURES, True, generator=random)
        unseen = list(parallel_map(trunk, held.pictures(checked)))

        @torch.no_grad()
        def score() -> float:
            said = torch.cat([head(top(each)).argmax(1).cpu() for each in unseen])
            return float((said == held.labels[checked]).float().mean())

    steps_an_epoch = math.ceil(int((train.labels >= 0).sum()) / settings.batch_size)
    steps = settings.total_steps(max(1, round(float(train.chances.sum()))), steps_an_epoch)
    classifier = {"params": list(head.parameters()), "lr": settings.head_learning_rate}
    optimiser = Optimiser([{"params": list(tuned.values())}, classifier], settings, steps)
    learnt = nn.ParameterList([*tuned.values(), *head.parameters()])
    checkpoint = BestCheckpoint(learnt, steps, score)
    left = journal.steps(steps, [optimiser, checkpoint], Curve(optimiser.curve, checkpoint.curve))
    batches = _batches(draw, settings, range(left.first, steps), seed)
    at_once = round(pictures_at_once() / settings.patches)
    for step in progress(left, "Fine-tuning the CNN"):
        drawn, activations = next(batches)
        optimiser.step(map(loss, drawn.split(at_once), activations.split(at_once), strict=True))
        checkpoint.after(step + 1)
    return replace(cnn, weights=cnn.weights | {n: w.detach().cpu() for n, w in tuned.items()})


class _Samples:
    """Those of several videos, numbered one video after another, and how often each is drawn.

    A video's chances add up to the share of it that has a phase.
    """

    def __init__(self, videos: Sequence[LabelledPictures], phases: int, balance: float) -> None:
        self._places = [(each.jpeg, i) for each in videos for i in range(len(each.labels))]
        self.labels, self.chances = torch.empty(0, dtype=torch.int64), torch.empty(0)
        for labels in (phase_labels(torch.from_numpy(each.labels), phases) for each in videos):
            weights = (labels >= 0) * (labels + 1).bincount()[labels + 1].float() ** -balance
            chances = coverage(labels, phases) * F.normalize(weights, p=1, dim=0)
            self.labels = torch.cat([self.labels, labels])
            self.chances = torch.cat([self.chances, chances])

    def pictures(self, drawn: Tensor) -> Iterator[Tensor]:
        """In as many at a time as suit the device."""
        for part in drawn.split(pictures_at_once()):
            yield picture_batch([jpeg(i) for jpeg, i in (self._places[k] for k in part.tolist())])


def _outside_views(
    videos: Sequence[LabelledPictures], features: Sequence[Callable[[], Tensor]], phases: int
) -> Tensor:
    """Which samples are, of one video after another."""
    pairs = [(f, torch.from_numpy(each.labels)) for f, each in zip(features, videos, strict=True)]
    detector, found = OutsideDetector(features[0]().shape[1]), []
    detector.fit(pairs, phases)
    for fetch, labels in pairs:
        known, outside = phase_labels(labels, phases) >= 0, detector.views(fetch())
        # A person's word outweighs the detector's.
        found.append(outside if (known & ~outside).any() else outside & ~known)
    return torch.cat(found)


def _batches(
    draw: Callable[[int], tuple[Tensor, Tensor]], settings: PretrainSettings, due: range, seed: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """The samples of each step that is `due`, and their activations.

    A bank of them is drawn at a time, and gone over `settings.reuse` times (data echoing). Each
    bank has its own seed, so that a resumed run gets the same batches.
    """
    size, reuse = settings.batch_size, settings.reuse
    span = reuse * math.ceil(BANK / size)
    for start in range(due.start - due.start % span, due.stop, span):
        torch.manual_seed(seed + start)
        steps = range(start, min(start + span, due.stop))
        drawn, activations = draw(size * math.ceil(len(steps) / reuse))
        order = torch.cat([torch.randperm(len(drawn)) for _ in range(reuse)]).split(size)
        for step, rows in zip(steps, order, strict=False):
            kept = _drop_patches(activations[rows], settings.patches)
            if step in due:
                yield drawn[rows], kept


def _drop_patches(tokens: Tensor, share: float) -> Tensor:
    """Of a transformer's [batch, tokens, width], the class token, registers, and some patches."""
    if tokens.ndim != 3:
        return tokens
    patches = math.isqrt(tokens.shape[1]) ** 2
    first = tokens.shape[1] - patches
    ranks = F.pad(torch.rand(len(tokens), patches), (first, 0), value=-1).argsort(stable=True)
    return tokens[
        torch.arange(len(tokens))[:, None], ranks[:, : first + math.ceil(share * patches)]
    ]


def _augmentation(name: str, size: int) -> v2.Transform:
    if name == "paper":
        return v2.RandomAffine(16, (0.0625, 0.0625), interpolation=InterpolationMode.BILINEAR)
    crop, flip = v2.RandomResizedCrop(size, scale=(0.5, 1)), v2.RandomHorizontalFlip()
    return v2.Compose([crop, flip, v2.RandomRotation(16), v2.ColorJitter(0.3, 0.3, 0.3, 0.03)])
