"""The temporal models, by the names that Yu et al. give them."""

from typing import Any

from surgphase.models.student import Student
from surgphase.models.teacher import Teacher
from surgphase.models.temporal import Kind

MODELS: dict[Kind, type[Teacher | Student]] = {
    "cnn": Student,
    "cnn-crf": Teacher,
    "cnn-lstm": Student,
    "cnn-bilstm": Teacher,
    "cnn-bilstm-crf": Teacher,
}


def create_model(kind: Kind, *sizes: Any, **options: Any) -> Teacher | Student:
    """An untrained model. The arguments are its class's."""
    return MODELS[kind](kind, *sizes, **options)
