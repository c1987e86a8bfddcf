"""Surgical phase labels from a few annotated operations, and a model that runs live."""

lazy from surgphase.inference.predictor import load
lazy from surgphase.models.crf.layer import CRF

__all__ = ["CRF", "load"]
