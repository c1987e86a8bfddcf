"""Label every video. Annotations win, and the teacher fills in the rest."""

from dataclasses import replace

from surgphase.archive.disagreement import disagreements
from surgphase.cache.features import features_in
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.progress import progress
from surgphase.core.tables import csv_text
from surgphase.core.timeline import Timeline, timeline_csv
from surgphase.errors import Problem, plain_errors
from surgphase.models.runtime import parallel_map
from surgphase.pipeline.estimate import changed_seconds, whole_annotations
from surgphase.pipeline.manifests import (
    COMPLETED,
    DECODED,
    DISAGREEING,
    LABELLED,
    MINISET,
    Labelled,
)
from surgphase.pipeline.pseudo_labels import Labeller
from surgphase.pipeline.publishing import publish, publish_file, report_unfamiliar


def announce(labelled: list[Labelled]) -> None:
    changed, total = changed_seconds(LABELLED.read() if LABELLED.path.exists() else [], labelled)
    if changed:
        videos, share = len(changed), sum(changed.values()) / total
        print(f"Earlier machine labels changed in {videos} videos: {share:.1%} of all such time.")


def name_disagreements(labelled: list[Labelled]) -> None:
    entries = {each.entry.name: each.entry for each in labelled}
    checked = whole_annotations([each for each in labelled if not each.entry.operation.blind])
    found = [(entries[name], text) for name, text in disagreements(checked).items()]
    DISAGREEING.write([(e, Problem(e.parts[0].as_posix(), text)) for e, text in found])
    for entry, text in found:
        print(f"{entry.name}: {text}")


@plain_errors()
def main() -> None:
    params = read_params()
    teacher = Labeller(params)
    in_miniset = {each.id for each in MINISET.read().train}

    entries, datasets = DECODED.read(), []
    done = parallel_map(
        lambda e: teacher.label(e, features_in(workspace.FEATURES, e.name)), entries
    )
    labelled = list(progress(done, "Labelling videos", len(entries)))
    for video in labelled:
        operation = video.entry.operation
        if operation.split != "train" or video.unfamiliar:
            continue
        timeline: Timeline | None = video.timeline
        if operation.timeline and operation.timeline.segments and operation.id not in in_miniset:
            timeline = video.unaided
        if timeline and timeline.segments:
            datasets.append(replace(operation, timeline=timeline))
    COMPLETED.write(sorted(datasets, key=lambda each: each.id))
    announce(labelled)
    LABELLED.write(labelled)
    name_disagreements(labelled)
    texts = {f"{v.entry.name}.csv": timeline_csv(v.timeline, source=True) for v in labelled}
    publish(workspace.LABELS, texts)
    print(f"The labels of {len(texts)} videos are in {workspace.LABELS}.")
    stretches = [
        [video.entry.name, round(start, 3), round(end, 3)]
        for video in sorted(labelled, key=lambda each: each.entry.name)
        for start, end in video.outside
    ]
    publish_file(workspace.OUTSIDE, csv_text(["video", "start", "end"], stretches))
    unfamiliar = [(video.entry, video.unfamiliar) for video in labelled if video.unfamiliar]
    report_unfamiliar(unfamiliar)
    if unfamiliar:
        print(f"Unlike the annotated videos: {len(unfamiliar)}. See {workspace.UNFAMILIAR}.")


if __name__ == "__main__":
    main()
