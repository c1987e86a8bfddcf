"""The teacher that the workspace's last run left."""

from safetensors import safe_open
from torch import Tensor

from surgphase.core import workspace
from surgphase.errors import UserError
from surgphase.inference import migration
from surgphase.models.teacher import Teacher


def read_teacher() -> Teacher:
    """Raises UserError if it has to be trained again."""
    try:
        return migration.read_teacher(workspace.TEACHER)
    except UserError:
        raise UserError(
            "the teacher was trained by another version of surgphase. Run `dvc repro cases` first."
        ) from None


def own_share(video: str) -> Tensor | float:
    """What its prototypes learnt from this content id, which it must label that video without."""
    with safe_open(workspace.CONTRIBUTIONS, "pt") as file:
        videos = file.keys()
        share = file.get_tensor(video) if video in videos else 0.0
    return migration.converted_share(share, workspace.TEACHER)
