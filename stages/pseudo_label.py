"""Label every video. Annotations win, and the teacher fills in the rest."""

from dataclasses import replace

from surgphase.cache.features import features_in
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.progress import progress
from surgphase.core.timeline import timeline_csv
from surgphase.errors import plain_errors
from surgphase.pipeline.manifests import COMPLETED, DECODED, LABELLED, MINISET
from surgphase.pipeline.pseudo_labels import Labeller
from surgphase.pipeline.publishing import publish, report_unfamiliar


@plain_errors()
def main() -> None:
    params = read_params()
    teacher = Labeller(workspace.TEACHER, params)
    in_miniset = {each.id for each in MINISET.read().train}

    datasets, labelled = [], []
    for entry in progress(DECODED.read(), "Labelling videos"):
        operation, features = entry.operation, features_in(workspace.FEATURES, entry.name)
        labelled.append(video := teacher.label(entry, features))
        if operation.split != "train" or video.unfamiliar:
            continue
        if operation.timeline and operation.id not in in_miniset:
            datasets.append(teacher.unaided(operation, features))
        else:
            datasets.append(replace(operation, timeline=video.timeline))
    COMPLETED.write(sorted(datasets, key=lambda each: each.id))
    LABELLED.write(labelled)
    texts = {f"{v.entry.name}.csv": timeline_csv(v.timeline, source=True) for v in labelled}
    publish(workspace.LABELS, texts)
    print(f"The labels of {len(texts)} videos are in {workspace.LABELS}.")
    unfamiliar = [(video.entry, video.unfamiliar) for video in labelled if video.unfamiliar]
    report_unfamiliar(unfamiliar)
    if unfamiliar:
        print(f"Unlike the annotated videos: {len(unfamiliar)}. See {workspace.UNFAMILIAR}.")


if __name__ == "__main__":
    main()
