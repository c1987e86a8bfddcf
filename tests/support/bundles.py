"""Bundles made from a trained one, with no more training."""

import torch

from surgphase.inference.bundle import Bundle, write_bundle
from surgphase.models.arst.stream import Refiner
from surgphase.models.weights import write_model

CCI = 3


def rebundle(source, folder, *, video=None, masks=(), **temporal):
    """A copy, with other temporal files (None for none) and changed `video` settings."""
    bundle = Bundle(source)
    cnn = source / bundle.files("student").cnn
    files = {using: source / bundle.files(using).temporal for using in bundle.models} | temporal
    settings = bundle.video.model_copy(update=video)
    models = {using: (cnn, path) for using, path in files.items() if path}
    write_bundle(folder, bundle.phases, settings, models, masks=masks)
    return folder


def with_arst(source, folder):
    """A small ARST that starts from the student's ridge probe, and so changes phase with it."""
    student = Bundle(source).temporal("student")
    torch.manual_seed(0)
    sizes = {"width": 16, "heads": 2, "feed_forward": 16, "temporal": False}
    arst = Refiner(student.arguments["features"], student.phases, True, CCI, **sizes)
    arst.probe.load_state_dict(student.probe.state_dict())
    torch.nn.init.normal_(arst.arst.transformer.classifier.weight, std=0.1)
    write_model(folder / "arst.safetensors", arst)
    return rebundle(source, folder / "model", arst=folder / "arst.safetensors")
