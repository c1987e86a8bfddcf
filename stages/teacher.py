"""Train the biLSTM-CRF on the mini-set, and estimate its labels' quality by cross-validation."""

import json
from dataclasses import replace

from surgphase.archive.operations import Operation
from surgphase.cache.features import features_in
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.errors import plain_errors
from surgphase.evaluation.metrics import evaluate
from surgphase.models.weights import write_model
from surgphase.pipeline.datasets import example
from surgphase.pipeline.journal import resumable
from surgphase.pipeline.manifests import CROSS_VALIDATED, MINISET
from surgphase.pipeline.timelines import as_timeline, manual_part, scorable
from surgphase.training.examples import Example, folds
from surgphase.training.teacher import Videos, train_teacher


@plain_errors()
def main() -> None:
    params, miniset = read_params(), MINISET.read()

    def examples(operations: list[Operation], top: int) -> list[Example]:
        folder = workspace.MINISET_FEATURES / str(top)
        return [example(each, features_in(folder, each.id), params) for each in operations]

    manual = {
        i: replace(miniset.train[i], timeline=manual_part(miniset.train[i]))
        for i in scorable(miniset)
    }
    labels = {i: examples([each], 0)[0].labels for i, each in manual.items()}
    tops = range(1 + len(folds(list(manual), miniset.folds)))
    views = [Videos(examples(miniset.train, top), examples(miniset.val, top)) for top in tops]
    with resumable("teacher", params) as journal:
        teacher, unseen = train_teacher(
            views, len(params.phases), params.teacher, params.seed, labels, journal / "teacher"
        )
        write_model(workspace.TEACHER, teacher)

    taught = {int(label) for each in views[0].train for label in each.labels.unique()}
    if missing := [name for index, name in enumerate(params.phases) if index not in taught]:
        print(f"No annotation shows {', '.join(missing)}, so no video will get that label.")

    predicted = {
        manual[i].id: as_timeline(prediction, manual[i], params, "teacher")
        for i, prediction in unseen.items()
    }
    truth = {manual[i].id: manual_part(manual[i]) for i in unseen}
    estimate: dict[str, object] = {}
    if truth:
        result = evaluate(truth, predicted, params.phases)
        CROSS_VALIDATED.write(result.scored())
        coverage = result.tables["coverage"].round(2).to_numpy()
        estimate = result.summary | {"accuracy_by_coverage": {f"{c:g}": a for c, a in coverage}}
        print(f"Cross-validated accuracy of the teacher: {result.summary['accuracy']:.1f}%.")
    write_text(workspace.CROSS_VALIDATION, json.dumps(estimate, indent=2))


if __name__ == "__main__":
    main()
