"""A model bundle of the default shape to time things with. Its phases mean nothing."""

from pathlib import Path

import torch

from surgphase.config.params import make_params
from surgphase.inference.bundle import write_bundle
from surgphase.models.backbone.cnn import CNN, Architecture
from surgphase.models.backbone.network import create_network
from surgphase.models.registry import create_model
from surgphase.models.weights import write_model
from surgphase.training.arst import _untrained
from surgphase.training.examples import Example
from surgphase.training.teacher import train_teacher


def untrained_bundle(folder: Path) -> Path:
    params = make_params(video={"fps": 1})
    pretrain, student, size = params.pretrain, params.student, params.video.size
    shape = Architecture(pretrain.backbone, size, pretrain.frozen, [0.5] * 3, [0.25] * 3, True)
    network = create_network(shape.name, size)
    weights, features, phases = network.state_dict(), network.num_features, len(params.phases)
    CNN(shape, weights).write(folder / "cnn")
    noise = Example(torch.randn(300 * phases, features).clone, torch.arange(300 * phases) // 300)
    models = {
        "teacher": train_teacher([noise], [], phases, params.teacher, 0),
        "student": create_model(
            student.model, features, phases, student.hidden, student.dropout, student.priors
        ),
        "arst": _untrained(features, phases, params.arst),
    }
    for using, model in models.items():
        write_model(folder / using, model)
    files = {using: (folder / "cnn", folder / using) for using in models}
    write_bundle(folder / "model", params.phases, params.video, files)
    return folder / "model"
