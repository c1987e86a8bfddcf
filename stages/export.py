"""Write the model bundle."""

from pathlib import Path

from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.files import scratch
from surgphase.errors import plain_errors
from surgphase.inference.bundle import Using, write_bundle
from surgphase.models.backbone.cnn import CNN
from surgphase.pipeline.manifests import STRIDE


@plain_errors()
def main() -> None:
    params = read_params()
    with scratch(workspace.WORK) as cnn:
        CNN.read(workspace.CNN).only(0).write(cnn)
        student_cnn = workspace.STUDENT_CNN if workspace.STUDENT_CNN.exists() else cnn
        models: dict[Using, tuple[Path, Path]] = {
            "teacher": (cnn, workspace.TEACHER),
            "student": (student_cnn, workspace.STUDENT),
        }
        if workspace.ARST.exists():
            models["arst"] = (student_cnn, workspace.ARST)
        write_bundle(workspace.MODEL, params.phases, params.video, models, STRIDE.read().seconds)
    print(f"The model is in {workspace.MODEL}.")


if __name__ == "__main__":
    main()
