"""Surgical phase labels from a few annotated operations, and a model that runs live."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surgphase.inference.predictor import load
    from surgphase.models.crf.layer import CRF

__all__ = ["CRF", "load"]

_HOMES = {"CRF": "surgphase.models.crf.layer", "load": "surgphase.inference.predictor"}


def __getattr__(name: str) -> object:
    """Import on first use, so that commands which need no torch start quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module 'surgphase' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
