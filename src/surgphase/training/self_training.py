"""Self-learning: the teacher's probe labels the pool, learns from that, and labels it again.

Each video is labelled without what the probe has learnt from it, or it would only confirm itself.
The same rounds fill the gaps of partial annotations. The prior stays that of the annotations.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surgphase.models.offline_probe import Decoded, Encoded, OfflineProbe, Statistics, Whitened
from surgphase.models.probe import Emissions
from surgphase.models.teacher import Teacher
from surgphase.training.examples import Example
from surgphase.training.probe import (
    fit_centring,
    fit_outside,
    fit_prior,
    fit_ridge,
    one_hot,
    phase_examples,
)

ROUNDS = 3  # For partial annotations
# One pseudo-labelled video weighs this share of an annotated one, and any number this many.
ONE, ALL = 0.4, 8.0
ADOPTED = 4.0  # The most annotated videos that another workspace's model counts for


@dataclass
class _Video:
    whitened: Whitened
    outside: Tensor
    uncentred: tuple[Tensor, Tensor]
    weight: float
    own: Tensor  # What it adds to the probe's statistics

    def read(self, probe: OfflineProbe, known: Tensor) -> tuple[Encoded, Decoded]:
        encoded = probe.encode(self.whitened, self.uncentred, self.outside, self.own)
        return encoded, probe.decode(encoded, known.numpy())

    def learn(self, probe: OfflineProbe, belief: Tensor) -> None:
        typical = float(probe.prior.typical)
        self.own = Statistics.of(self.whitened, belief.to(self.own), typical, self.weight).packed


@torch.no_grad()
def fit_offline_probe(
    teacher: Teacher, examples: Sequence[Example], adopted: bool = False
) -> list[Emissions]:
    """Fit the probe, and return each example's emissions from one that did not learn it.

    An `adopted` teacher comes from another workspace, and keeps what it learnt there.
    """
    probe = teacher.probe
    assert probe is not None
    inside, before = phase_examples(teacher, examples), probe.taught.clone()
    if adopted:
        videos = float(probe.statistics.diagonal().max())
        probe.inherited = probe.statistics * min(1, ADOPTED / max(videos, 1e-9))
    if not examples:
        return []
    fit_prior(teacher, examples, adopted)
    if adopted:
        shown = torch.cat([one_hot(each.labels, teacher.phases) for each in examples]).sum(0) > 0
        probe.taught = before | shown.to(before.device)
    else:
        fit_centring(probe.centring, inside)
        fit_ridge(probe, inside)
    learnt = _rounds(teacher, examples, ROUNDS)
    return [
        probe.emissions(*video.read(probe, torch.full_like(each.labels, -1)))
        for video, each in zip(learnt, examples, strict=True)
    ]


@torch.no_grad()
def self_train(
    teacher: Teacher, annotated: Sequence[Example], pool: Sequence[Example], rounds: int
) -> list[Tensor]:
    """Teach a trained teacher in place. Returns what each video added, the annotated ones first.

    The pool's labels are not read.
    """
    probe = teacher.probe
    assert probe is not None
    bare = [Example(each.features, torch.full_like(each.labels, -1), False) for each in pool]
    fit_outside(teacher, [*annotated, *bare])
    return [each.own for each in _rounds(teacher, [*annotated, *bare], rounds)]


def _rounds(teacher: Teacher, examples: Sequence[Example], rounds: int) -> list[_Video]:
    probe = teacher.probe
    assert probe is not None
    guessed = ONE / (1 + sum(not each.manual for each in examples) * ONE / ALL)
    videos = []
    for each in examples:
        features = each.features().to(probe.bias)
        whitened = probe.whiten(features, teacher.inside(features, each.labels))
        near = _spread(each.labels, float(probe.prior.typical) / 2)
        weight = guessed + each.manual * (1 - guessed) * float((near >= 0).float().mean())
        parts = teacher.outside(features), probe.nearest_mean(features)
        videos.append(_Video(whitened, *parts, weight, probe.inherited))
        videos[-1].learn(probe, one_hot(near, teacher.phases))

    def gather() -> None:
        probe.statistics = sum((each.own for each in videos), probe.inherited.clone())

    gather()
    unfinished = [i for i, each in enumerate(examples) if (each.labels < 0).any()]
    completed = list(examples)
    for _ in range(rounds):
        for i in unfinished:
            labels = examples[i].labels
            _, (belief, idle, _) = videos[i].read(probe, labels)
            guess = torch.from_numpy(np.c_[belief * (1 - idle[:, None]), idle])
            given = one_hot(labels, teacher.phases)
            videos[i].learn(probe, guess[:, :-1].where(labels[:, None] < 0, given))
            completed[i] = examples[i]._replace(labels=guess.argmax(1).where(labels < 0, labels))
        gather()
    if rounds and unfinished and (inside := phase_examples(teacher, completed)):
        taught, plain = probe.taught.clone(), probe.plain.clone()
        fit_ridge(probe, inside)
        probe.taught, probe.plain = taught, plain
    return videos


def _spread(labels: Tensor, reach: float) -> Tensor:
    """Each unknown sample takes the nearest label within `reach` samples."""
    if not len(known := (labels >= 0).nonzero()[:, 0]):
        return labels
    times = torch.arange(len(labels))
    nearest = known[torch.searchsorted((known[1:] + known[:-1]) / 2, times)]
    return labels[nearest].where((nearest - times).abs() <= reach, -1)
