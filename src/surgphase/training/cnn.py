"""The loop that fine-tunes the CNN, as a classifier of single pictures."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from timm.models import is_model_in_modules
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms import InterpolationMode, v2

from surgphase.config.sections import PretrainSettings
from surgphase.core.progress import progress
from surgphase.models.backbone.cnn import CNN, Embedder, picture_tensor
from surgphase.models.backbone.network import PREFIX
from surgphase.models.outside import OutsideDetector
from surgphase.models.runtime import device, parallel_map, pictures_at_once, precision
from surgphase.training import Curve
from surgphase.training.checkpoints import NO_JOURNAL, Journal, Stateful
from surgphase.training.examples import SNIPPET, sample_weights
from surgphase.training.optimiser import BestCheckpoint, Optimiser

VALIDATION_PICTURES = 256
OUTSIDE_VIDEOS, OUTSIDE_PICTURES = 4, 512  # The most that a detector learns from, and of each
BANK_BYTES = 2**28  # For the trunk's activations that are kept for reuse


class Footage(NamedTuple):
    """One video. At least one of its labels is known."""

    jpeg: Callable[[int], bytes]  # A sample's picture, by its index
    labels: NDArray[np.int64]  # [T], -1 where unknown


class _Batch(NamedTuple):
    videos: Tensor  # [batch]: the index of each picture's video
    inputs: Tensor  # Pictures, or the trunk's activations
    labels: Tensor


_Draw = tuple[int, bytes, int]  # Video, JPEG and label


def fine_tune(
    cnn: CNN,
    videos: Sequence[Footage],
    groups: Sequence[Sequence[int]],
    validation: Sequence[Footage],
    phases: int,
    settings: PretrainSettings,
    seed: int,
    journal: Journal = NO_JOURNAL,
) -> CNN:
    """One tuned top for each group of indices into `videos`, all from the same trunk passes.

    Videos take turns to give a picture, each drawing by its own labels alone, so a top owes
    nothing to the labels outside its group. The largest group sets the steps and the batch size.
    Augmented pictures pass the trunk a bank at a time, and the tops go over each bank
    `settings.reuse` times (data echoing).
    """
    trunk, original = cnn.halves()
    cnn.architecture.for_inference(trunk)

    @torch.no_grad()
    def through_trunk(batch: _Batch) -> _Batch:
        return batch._replace(inputs=trunk(cnn.architecture.normalise(batch.inputs)))

    def passed(draws: Iterator[_Draw], change: Callable[[Tensor], Tensor]) -> list[_Batch]:
        """A batch of one for each draw."""
        parts = iter(lambda: list(islice(draws, pictures_at_once())), [])
        changed = (b._replace(inputs=change(b.inputs)) for b in parallel_map(_unpack, parts))
        return [
            _Batch(*one)
            for batch in parallel_map(through_trunk, changed)
            for one in zip(*(column.split(1) for column in batch), strict=True)
        ]

    size = cnn.architecture.size
    with torch.no_grad():
        blank = trunk(cnn.architecture.normalise(torch.zeros(1, 3, size, size)))
        with _mixed_precision():
            width = original(blank).shape[1]
    largest = max(groups, key=len)
    labelled = sum(int((videos[i].labels >= 0).sum()) for i in largest)
    steps = settings.total_steps(len(largest), math.ceil(labelled / settings.batch_size))
    pictures_a_step = round(settings.batch_size * len(videos) / len(largest))
    needed = max(1, math.ceil(steps / settings.reuse))
    banks = math.ceil(needed / max(1, BANK_BYTES // (pictures_a_step * blank.nbytes)))
    epoch = math.ceil(needed / banks)  # The steps that go once over a bank
    plain_vit = is_model_in_modules(cnn.architecture.name, ["vision_transformer"])
    patches = settings.patches if plain_vit and blank.dim() == 3 else 1

    checked = None
    if validation:
        some = islice(_draws(validation, 0, seed), VALIDATION_PICTURES)
        checked = _joined(passed(some, lambda pictures: pictures))
    learners = [_Learner(original, width, phases, settings, steps, checked) for _ in groups]

    augment = _augmentation(settings.augmentation, size)
    parts = [part for learner in learners for part in learner.parts]
    remaining = journal.steps(steps, parts, learners[0].curve)
    span, pictures_a_bank = epoch * settings.reuse, epoch * pictures_a_step
    draws = _draws(videos, settings.balance, seed, skip=remaining.first // span * pictures_a_bank)
    bank: list[_Batch] = []
    for step in progress(remaining, "Fine-tuning the CNN"):
        if step % span == 0 or not bank:
            bank.clear()
            torch.manual_seed(int(np.random.default_rng([seed, step // span]).integers(2**32)))
            bank += passed(islice(draws, pictures_a_bank), augment)
        for group, learner in zip(groups, learners, strict=True):
            own = [each for each in bank if int(each.videos) in group]
            order = np.random.default_rng([seed, step // epoch]).permutation(len(own))
            if len(chosen := np.array_split(order, epoch)[step % epoch]):
                batch = _joined([own[i] for i in chosen])
                inputs = _drop_patches(batch.inputs, patches, np.random.default_rng([step, seed]))
                learner.step(inputs, batch.labels, round(pictures_at_once() / patches))
            learner.checkpoint.after(step + 1)
    return replace(cnn, tuned=[learner.tuned() for learner in learners])


def with_outside_detector(cnn: CNN, videos: Sequence[Footage], phases: int) -> CNN:
    """Fitted to the untuned top's features of the most fully annotated videos."""
    embedder, annotated = Embedder(replace(cnn, tuned=[{}])), []
    fullest = sorted(videos, key=lambda each: -(each.labels >= 0).mean())
    for jpeg, labels in fullest[:OUTSIDE_VIDEOS]:
        known = np.flatnonzero(labels >= 0)
        kept = known[:: math.ceil(len(known) / OUTSIDE_PICTURES)]
        [features] = embedder(map(jpeg, kept.tolist()))
        annotated.append((features.clone, torch.from_numpy(labels[kept])))
    detector = OutsideDetector(features.shape[1])
    detector.fit(annotated, [], phases)
    return cnn.with_detector(detector)


def _joined(batches: Sequence[_Batch]) -> _Batch:
    return _Batch(*map(torch.cat, zip(*batches, strict=True)))


def _drop_patches(tokens: Tensor, share: float, random: np.random.Generator) -> Tensor:
    """Of [batch, tokens, width], the class and register tokens and a share of the patches."""
    if share == 1:
        return tokens
    patches = math.isqrt(tokens.shape[1]) ** 2
    priority = random.random(tokens.shape[:2])
    priority[:, : tokens.shape[1] - patches] = -1
    kept = tokens.shape[1] - patches + math.ceil(share * patches)
    chosen = torch.from_numpy(priority.argsort(1, kind="stable")[:, :kept])
    return tokens[torch.arange(len(tokens))[:, None], chosen]


class _Learner:
    """A copy of the top, with a classifier on it."""

    def __init__(
        self,
        original: nn.Module,
        width: int,
        phases: int,
        settings: PretrainSettings,
        steps: int,
        validation: _Batch | None,
    ) -> None:
        self._top, head = copy.deepcopy(original), nn.Linear(width, phases, device=device())
        nn.init.zeros_(head.weight)  # Random errors from the head would scramble the features.
        nn.init.zeros_(head.bias)
        self._classifier = nn.Sequential(self._top, head)
        self._smoothing = settings.label_smoothing
        groups: list[dict[str, object]] = [
            {"params": [each for each in self._top.parameters() if each.requires_grad]},
            {"params": list(head.parameters()), "lr": settings.head_learning_rate},
        ]
        self._optimiser = Optimiser(groups, settings, steps)
        score = (
            (lambda: self._accuracy(validation.inputs, validation.labels)) if validation else None
        )
        self.checkpoint = BestCheckpoint(self._classifier, steps, score)
        self.parts: list[Stateful] = [self._optimiser, self.checkpoint]
        self.curve = Curve(self._optimiser.curve, self.checkpoint.curve)

    def step(self, activations: Tensor, labels: Tensor, at_once: int) -> None:
        def losses() -> Iterator[Tensor]:
            for first in range(0, len(labels), at_once):
                part = slice(first, first + at_once)
                with _mixed_precision():
                    logits = self._classifier(activations[part]).float()
                loss = F.cross_entropy(logits, labels[part], label_smoothing=self._smoothing)
                yield loss * len(logits) / len(labels)

        self._optimiser.step(losses())

    def tuned(self) -> dict[str, Tensor]:
        return {
            name.removeprefix(PREFIX): each.detach().cpu()
            for name, each in self._top.named_parameters()
            if each.requires_grad
        }

    def _accuracy(self, activations: Tensor, labels: Tensor) -> float:
        with torch.no_grad(), _mixed_precision():
            logits = torch.cat([self._classifier(p) for p in activations.split(pictures_at_once())])
        return float((logits.argmax(1) == labels).float().mean())


def _mixed_precision() -> torch.autocast:
    return torch.autocast(device().type, torch.bfloat16, enabled=precision() == torch.bfloat16)


def _draws(videos: Sequence[Footage], balance: float, seed: int, skip: int = 0) -> Iterator[_Draw]:
    """Without end, from each video in turn, after the first `skip`."""
    generators = np.random.default_rng(seed).spawn(len(videos))
    for turn in count():
        index = turn % len(videos)
        jpeg, labels = videos[index]
        known = np.flatnonzero(labels >= 0)
        weights = np.bincount(labels[known])[labels[known]] ** -float(balance)
        sample = int(generators[index].choice(known, p=weights / weights.sum()))
        if turn >= skip:
            yield index, jpeg(sample), int(labels[sample])


def _unpack(draws: Iterable[_Draw]) -> _Batch:
    videos, jpegs, labels = zip(*draws, strict=True)
    pictures = torch.stack([picture_tensor(jpeg) for jpeg in jpegs])
    return _Batch(torch.tensor(videos), pictures.to(device()), torch.tensor(labels).to(device()))


def _augmentation(name: str, size: int) -> Callable[[Tensor], Tensor]:
    changes: list[nn.Module]
    if name == "paper":
        changes = [v2.RandomAffine(16, (0.0625, 0.0625), interpolation=InterpolationMode.BILINEAR)]
    else:
        changes = [
            v2.RandomResizedCrop(size, scale=(0.5, 1)),
            v2.RandomHorizontalFlip(),
            v2.RandomRotation(16),
            v2.ColorJitter(0.3, 0.3, 0.3, 0.03),
        ]
    # A GPU would wait for Python, so there a few pictures share each random change.
    compose, alike = v2.Compose(changes), 1 if device().type == "cpu" else 8
    return lambda pictures: torch.cat([compose(part) for part in pictures.split(alike)])


def pool_snippets(
    videos: Sequence[Footage], groups: Sequence[Sequence[int]]
) -> tuple[list[Footage], list[list[int]]]:
    """The same labelled samples and groups, as videos that each deserve a turn to give a picture.

    Snippets are dealt out to as many new videos as they are worth, or else to the fuller videos.
    One that some group leaves out stays as it is, so that its labels cannot reach that group.
    """
    sample_weight = sample_weights(each.labels for each in videos)
    shared = set(groups[0]).intersection(*groups)
    snippets = sorted(i for i in shared if sample_weight[i] < SNIPPET)
    others = [i for i in range(len(videos)) if i not in snippets]
    spare = [(i, int(t)) for i in snippets for t in np.flatnonzero(videos[i].labels >= 0)]

    def joined(samples: Sequence[tuple[int, int]]) -> Footage:
        labels = np.array([videos[i].labels[t] for i, t in samples])
        return Footage(lambda k: videos[samples[k][0]].jpeg(samples[k][1]), labels)

    pooled = [videos[i] for i in others]
    if pools := int(sample_weight[snippets].sum()):
        pooled += [joined(spare[k::pools]) for k in range(pools)]
    elif spare:
        own = [[(i, t) for t in range(len(videos[i].labels))] for i in others]
        pooled = [joined(samples + spare[k :: len(own)]) for k, samples in enumerate(own)]
    added = range(len(others), len(pooled))
    return pooled, [[*(k for k, i in enumerate(others) if i in group), *added] for group in groups]
