"""Synthetic features over given timelines."""

import numpy as np
import torch

from surgphase.config.params import make_params
from surgphase.training.examples import Example
from surgphase.training.student import train_classifier, train_student
from surgphase.training.teacher import self_train, train_teacher


class Procedure:
    """Each phase has a look, each video an offset, and the noise lasts some seconds."""

    def __init__(self, phases, *, signal=4.0, offset=0.5, width=48, seed=0):
        self.random = np.random.default_rng(seed)
        self.phases, self.offset = phases, offset
        self.looks = self.random.normal(size=(phases, width)) * signal / width**0.5

    def video(self, segments, fps=1.0):
        """An Example, from (phase, seconds) pairs."""
        phases, lengths = np.array(segments).T
        times = np.arange(0, lengths.sum(), 1 / fps)
        labels = phases[np.searchsorted(lengths.cumsum(), times, side="right")].astype(np.int64)
        width = self.looks.shape[1]
        lasting = self.random.normal(size=(int(lengths.sum()) // 4 + 1, width))[
            times.astype(int) // 4
        ]
        noise = 0.7 * (lasting + self.random.normal(size=lasting.shape))
        features = self.looks[labels] + noise + self.offset * self.random.normal(size=width)
        return example(features, labels)

    def usual(self, fps=1.0):
        """Every phase once, in order."""
        return self.video([(p, self.random.integers(60, 200)) for p in range(self.phases)], fps)

    def train(self, kind, examples, validation=(), **settings):
        """From these examples alone."""
        if kind == "cnn-lstm":
            chosen = make_params(student=settings).student
            return train_student(examples, validation, self.phases, chosen, seed=0)
        chosen = make_params(teacher=settings).teacher
        if kind == "cnn":
            return train_classifier(examples, validation, self.phases, chosen, seed=0)
        teacher = train_teacher(examples, validation, self.phases, chosen, seed=0, kind=kind)
        self_train(teacher, named(examples), validation, 0, chosen, seed=0)
        return teacher


def named(examples):
    return {f"{index:03}": each for index, each in enumerate(examples)}


def unlabelled(video):
    return video._replace(labels=torch.full_like(video.labels, -1), manual=False)


def example(features, labels):
    features = torch.as_tensor(features, dtype=torch.float32)
    return Example(lambda: features, torch.as_tensor(labels))


def accuracy(model, videos):
    return np.mean([(model.label(v.features()).phases == v.labels.numpy()).mean() for v in videos])
