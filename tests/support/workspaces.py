"""Tiny workspaces that run the real pipeline without a network."""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from surgphase.admin.scaffold import create_workspace
from surgphase.admin.synthetic import write_archive
from surgphase.config.editing import with_settings
from surgphase.config.params import make_params
from surgphase.models.backbone.network import create_network

BACKBONE, SIZE = "test_resnet.r160_in1k", 64
ENVIRONMENT = os.environ | {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
}


def write_backbone(path, name=BACKBONE, seed=0):
    """Seeded random weights, which are enough to tell synthetic phases apart."""
    torch.manual_seed(seed)
    save_file(create_network(name, SIZE).state_dict(), path)
    return path


def make_workspace(root, **archive):
    """Returns the true timelines by name. synthetic01 and 02 train, 03 tests, 04 is unlabelled."""
    pretrain = {"backbone": BACKBONE, "weights": "backbone.safetensors", "frozen": 0.6, "steps": 5}
    create_workspace(root, {"video": {"fps": 1.0, "size": SIZE}, "pretrain": pretrain})
    write_backbone(root / "backbone.safetensors")
    archive = {"train": 2, "test": 1, "unlabelled": 1, "seconds": 90, "height": 72} | archive
    return write_archive(root, make_params().phases, **archive)


def change_settings(root, **settings):
    path = root / "params.yaml"
    path.write_text(with_settings(path.read_text(), settings))


def run(root, *command, check=True):
    result = subprocess.run(command, cwd=root, env=ENVIRONMENT, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def repro(root, *arguments):
    """Run `dvc repro`, and return the stages that did work, other than `scan`."""
    output = run(root, "dvc", "repro", *arguments).stdout
    return [name for name in re.findall(r"Running stage '(\w+)'", output) if name != "scan"]
