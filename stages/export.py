"""Write the model bundle."""

from pathlib import Path

from surgphase.config.params import Params, read_params
from surgphase.core import workspace
from surgphase.errors import plain_errors
from surgphase.inference.bundle import Card, Using, base_bundle, write_bundle
from surgphase.models.backbone.cnn import CNN, Architecture
from surgphase.pipeline.manifests import COMPLETED, ESTIMATE, MASKS, MINISET


def model_card(params: Params, backbone: Architecture) -> Card:
    annotated, base = MINISET.read().train, base_bundle(params)
    others = [each for each in COMPLETED.read() if each.id not in {v.id for v in annotated}]
    labelled = (s.end - s.start for v in annotated if v.timeline for s in v.timeline.segments)
    estimate = ESTIMATE.read()
    return Card(
        backbone=backbone.name,
        licence=params.card.licence or (base.card.licence if base else backbone.licence),
        procedure=params.card.procedure,
        source=params.card.source,
        annotated=(len(annotated), round(sum(labelled) / 3600, 1)),
        unannotated=(len(others), round(sum(each.duration for each in others) / 3600, 1)),
        estimate=(estimate.accuracy, estimate.low, estimate.high) if estimate else None,
        base=base.card if base else None,
    )


@plain_errors()
def main() -> None:
    params, cnn = read_params(), workspace.CNN
    student_cnn = workspace.STUDENT_CNN if workspace.STUDENT_CNN.exists() else cnn
    models: dict[Using, tuple[Path, Path]] = {
        "teacher": (cnn, workspace.TEACHER),
        "student": (student_cnn, workspace.STUDENT),
    }
    if workspace.ARST.exists():
        models["arst"] = (student_cnn, workspace.ARST)
    card = model_card(params, CNN.read(cnn).architecture)
    write_bundle(workspace.MODEL, params.phases, params.video, models, card, MASKS.read())
    print(f"The model is in {workspace.MODEL}.")


if __name__ == "__main__":
    main()
