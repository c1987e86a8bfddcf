"""Any of Yu et al.'s models, trained on the labels that it is given and on no pool."""

from collections.abc import Sequence

from surgphase.config.sections import StudentSettings, TemporalSettings
from surgphase.models.temporal import Kind, TemporalModel
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.examples import Example
from surgphase.training.student import train_classifier, train_student
from surgphase.training.teacher import self_train, train_teacher


def train_supervised(
    kind: Kind,
    examples: Sequence[Example],
    validation: Sequence[Example],
    phases: int,
    settings: TemporalSettings,
    seed: int,
    journal: Journal = NO_JOURNAL,
) -> TemporalModel:
    if kind == "cnn":
        return train_classifier(examples, validation, phases, settings, seed)
    if kind == "cnn-lstm":
        assert isinstance(settings, StudentSettings)
        return train_student(examples, validation, phases, settings, seed, journal)
    teacher = train_teacher(examples, validation, phases, settings, seed, journal, kind=kind)
    videos = {str(index): each for index, each in enumerate(examples)}
    self_train(teacher, videos, validation, 0, settings, seed, journal)
    return teacher
