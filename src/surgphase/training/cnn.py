"""The loop that fine-tunes the CNN, as a classifier of single pictures."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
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
from surgphase.models.backbone.cnn import CNN, picture_tensor
from surgphase.models.backbone.network import PREFIX, cut
from surgphase.models.outside import OutsideDetector
from surgphase.models.runtime import device, parallel_map, pictures_at_once, precision
from surgphase.training import Curve
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.optimiser import BestCheckpoint, Optimiser

VALIDATION_PICTURES = 256
OUTSIDE_SHARE = 0.125  # Of the pictures that are drawn, if there are outside views
REPULSION = 4.0  # An outside view's loss for each unit of cosine similarity to the operative field
BANK_BYTES = 2**28  # For the trunk's activations that are kept for reuse


class LabelledPictures(NamedTuple):
    """One video."""

    jpeg: Callable[[int], bytes]  # A sample's picture, by its index
    labels: NDArray[np.int64]  # [T]: phase indices, their number for no operation, -1 where unknown


class _Batch(NamedTuple):
    inputs: Tensor  # Pictures, or the trunk's activations
    labels: Tensor  # The number of phases for an outside view


_Draw = tuple[bytes, int]  # JPEG and label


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
    instead. `settings.anchor` holds every picture near the features that it has now.

    Augmented pictures pass the trunk a bank at a time, and the top goes over each bank
    `settings.reuse` times (data echoing).
    """
    size = cnn.architecture.size
    trunk, top = cut(cnn.network(), cnn.architecture.frozen, size)
    cnn.architecture.for_inference(trunk)

    @torch.no_grad()
    def through_trunk(batch: _Batch) -> _Batch:
        return batch._replace(inputs=trunk(cnn.architecture.normalise(batch.inputs)))

    def passed(draws: Iterator[_Draw], change: Callable[[Tensor], Tensor]) -> _Batch:
        parts = iter(lambda: list(islice(draws, pictures_at_once())), [])
        changed = (b._replace(inputs=change(b.inputs)) for b in parallel_map(_unpack, parts))
        return _Batch(*map(torch.cat, zip(*parallel_map(through_trunk, changed), strict=True)))

    with torch.no_grad():
        blank = trunk(cnn.architecture.normalise(torch.zeros(1, 3, size, size)))
        with _mixed_precision():
            width = top(blank).shape[1]
    known = [_has_phase(each.labels, phases) for each in videos]
    whole_videos = max(1, round(sum(each.mean() for each in known)))
    steps_an_epoch = math.ceil(sum(each.sum() for each in known) / settings.batch_size)
    steps = settings.total_steps(whole_videos, steps_an_epoch)
    needed = max(1, math.ceil(steps / settings.reuse))
    banks = math.ceil(needed / max(1, BANK_BYTES // (settings.batch_size * blank.nbytes)))
    epoch = math.ceil(needed / banks)  # The steps that go once over a bank
    plain_vit = is_model_in_modules(cnn.architecture.name, ["vision_transformer"])
    patches = settings.patches if plain_vit and blank.dim() == 3 else 1

    checked = None
    if validation:
        chances = np.concatenate([_chances(each.labels, phases, 0) for each in validation])
        drawn = _draws(validation, chances, VALIDATION_PICTURES, np.random.default_rng(seed))
        checked = passed(drawn, lambda pictures: pictures)

    videos = _with_outside_views(videos, features, phases)
    inside = np.concatenate([_chances(each.labels, phases, settings.balance) for each in videos])
    outside = np.concatenate([each.labels == phases for each in videos])
    chances = (1 - OUTSIDE_SHARE) * inside / inside.sum()
    chances += OUTSIDE_SHARE * outside / max(1, outside.sum())
    learner = _Learner(top, width, phases, settings, steps, checked)
    augment, span, bank = _augmentation(settings.augmentation, size), epoch * settings.reuse, None
    remaining = journal.steps(steps, [learner.optimiser, learner.checkpoint], learner.curve)
    for step in progress(remaining, "Fine-tuning the CNN"):
        if step % span == 0 or bank is None:
            random = np.random.default_rng([seed, step // span])
            torch.manual_seed(int(random.integers(2**32)))
            bank = passed(_draws(videos, chances, epoch * settings.batch_size, random), augment)
        order = np.random.default_rng([seed, step // epoch]).permutation(len(bank.labels))
        chosen = torch.from_numpy(np.split(order, epoch)[step % epoch])
        inputs = _drop_patches(bank.inputs[chosen], patches, np.random.default_rng([step, seed]))
        learner.step(inputs, bank.labels[chosen], round(pictures_at_once() / patches))
        learner.checkpoint.after(step + 1)
    tuned = {n.removeprefix(PREFIX): w for n, w in top.named_parameters() if w.requires_grad}
    return replace(cnn, weights=cnn.weights | {n: w.detach().cpu() for n, w in tuned.items()})


def _with_outside_views(
    videos: Sequence[LabelledPictures], features: Sequence[Callable[[], Tensor]], phases: int
) -> list[LabelledPictures]:
    """The videos, with the label `phases` at their outside views and nowhere else."""
    detector = OutsideDetector(features[0]().shape[1])
    pairs = list(zip(features, videos, strict=True))
    detector.fit([(fetch, torch.from_numpy(each.labels)) for fetch, each in pairs], phases)
    marked = []
    for fetch, (jpeg, labels) in pairs:
        known, outside = _has_phase(labels, phases), detector.views(fetch()).numpy()
        if not (known & ~outside).any():  # A person's word outweighs the detector's.
            outside &= ~known
        marked.append(LabelledPictures(jpeg, np.select([outside, known], [phases, labels], -1)))
    return marked


def _has_phase(labels: NDArray[np.int64], phases: int) -> NDArray[np.bool_]:
    return (labels >= 0) & (labels < phases)


def _chances(labels: NDArray[np.int64], phases: int, balance: float) -> NDArray[np.float64]:
    """How often each of a video's samples is drawn. They add up to its share that has a phase."""
    known, chances = _has_phase(labels, phases), np.zeros(len(labels))
    weights = np.bincount(labels[known])[labels[known]] ** -float(balance)
    chances[known] = known.mean() * weights / weights.sum()
    return chances


def _draws(
    videos: Sequence[LabelledPictures],
    chances: NDArray[np.float64],
    count: int,
    random: np.random.Generator,
) -> Iterator[_Draw]:
    """`chances` are those of all the videos' samples, one video after another."""
    starts = np.cumsum([0, *(len(each.labels) for each in videos)])
    for drawn in random.choice(len(chances), count, p=chances / chances.sum()):
        video = int(starts.searchsorted(drawn, "right")) - 1
        sample = int(drawn - starts[video])
        yield videos[video].jpeg(sample), int(videos[video].labels[sample])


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
    """The top, with a classifier on it."""

    def __init__(
        self,
        top: nn.Module,
        width: int,
        phases: int,
        settings: PretrainSettings,
        steps: int,
        validation: _Batch | None,
    ) -> None:
        self._top, self._untuned, self._phases = top, copy.deepcopy(top), phases
        self._anchor = settings.anchor
        self._head = head = nn.Linear(width, phases, device=device())
        nn.init.zeros_(head.weight)  # Random errors from the head would scramble the features.
        nn.init.zeros_(head.bias)
        self._classifier = nn.Sequential(self._top, head)
        self._smoothing = settings.label_smoothing
        groups: list[dict[str, object]] = [
            {"params": [each for each in self._top.parameters() if each.requires_grad]},
            {"params": list(head.parameters()), "lr": settings.head_learning_rate},
        ]
        self.optimiser = Optimiser(groups, settings, steps)
        score = (
            (lambda: self._accuracy(validation.inputs, validation.labels)) if validation else None
        )
        self.checkpoint = BestCheckpoint(self._classifier, steps, score)
        self.curve = Curve(self.optimiser.curve, self.checkpoint.curve)

    def step(self, activations: Tensor, labels: Tensor, at_once: int) -> None:
        parts = zip(activations.split(at_once), labels.split(at_once), strict=True)
        self.optimiser.step(self._loss(*part) / len(labels) for part in parts)

    def _loss(self, activations: Tensor, labels: Tensor) -> Tensor:
        """Summed over the pictures."""
        outside = labels == self._phases
        with _mixed_precision():
            features = self._top(activations)
            logits = self._head(features[~outside]).float()
        loss = F.cross_entropy(
            logits, labels[~outside], reduction="sum", label_smoothing=self._smoothing
        )
        features = features.float()
        field = features[~outside].detach().sum(0, keepdim=True)
        loss = loss + REPULSION * F.cosine_similarity(features[outside], field).sum()
        if self._anchor:
            with torch.no_grad(), _mixed_precision():
                untuned = self._untuned(activations).float()
            loss = loss + self._anchor * (1 - F.cosine_similarity(features, untuned)).sum()
        return loss

    def _accuracy(self, activations: Tensor, labels: Tensor) -> float:
        with torch.no_grad(), _mixed_precision():
            logits = torch.cat([self._classifier(p) for p in activations.split(pictures_at_once())])
        return float((logits.argmax(1) == labels).float().mean())


def _mixed_precision() -> torch.autocast:
    return torch.autocast(device().type, torch.bfloat16, enabled=precision() == torch.bfloat16)


def _unpack(draws: Iterable[_Draw]) -> _Batch:
    jpegs, labels = zip(*draws, strict=True)
    pictures = torch.stack([picture_tensor(jpeg) for jpeg in jpegs])
    return _Batch(pictures.to(device()), torch.tensor(labels).to(device()))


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
