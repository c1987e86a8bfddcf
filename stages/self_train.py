"""Let the teacher and its folds learn from the pool, train their networks, and cross-validate."""

import json
import shutil
from collections.abc import Mapping

from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.core.progress import progress
from surgphase.core.timeline import Timeline
from surgphase.errors import plain_errors
from surgphase.evaluation.metrics import evaluate
from surgphase.models.teacher import Teacher
from surgphase.models.weights import read_model, write_model, write_weights
from surgphase.pipeline.datasets import pool_examples, teacher_datasets
from surgphase.pipeline.estimate import WHOLE, coverage
from surgphase.pipeline.journal import of_fold, resumable
from surgphase.pipeline.manifests import CROSS_VALIDATED, MINISET, UNSEEN
from surgphase.pipeline.timelines import as_timeline, manual_part
from surgphase.training.teacher import calibrate_on_folds, self_train


def cross_validation(
    truth: Mapping[str, Timeline], unseen: Mapping[str, Timeline], phases: list[str]
) -> dict[str, object]:
    result = evaluate(truth, unseen, phases)
    CROSS_VALIDATED.write(result.scored())
    print(f"Cross-validated accuracy of the teacher: {result.summary['accuracy']:.1f}%.")
    coverage = result.tables["coverage"].round(2).to_numpy()
    return result.summary | {"accuracy_by_coverage": {f"{c:g}": a for c, a in coverage}}


@plain_errors()
def main() -> None:
    params = read_params()
    shutil.rmtree(workspace.TEACHER.parent, ignore_errors=True)  # DVC keeps the last run's.
    datasets, rounds = teacher_datasets(params), params.self_train.rounds
    pool = pool_examples() if rounds else {}
    teachers = []
    with resumable("self_train", params) as journal:
        for fold, each in enumerate(progress(datasets, "Learning from the pool")):
            teacher = read_model(workspace.SUPERVISED / f"{fold}.safetensors", Teacher)
            videos, loop = each.train | pool, of_fold(journal, fold)
            shares = self_train(
                teacher, videos, each.val, rounds, params.teacher, params.seed, loop
            )
            teachers.append(teacher)
            if not fold:
                write_weights(workspace.CONTRIBUTIONS, shares, None)

    judged = [
        [(teacher.label(video.features()), video.scorable) for video in fold.held_out.values()]
        for teacher, fold in zip(teachers[1:], datasets[1:], strict=True)
    ]
    operations = {each.id: each for each in MINISET.read().train}
    unseen = {
        video: as_timeline(prediction, operations[video], params, "teacher")
        for fold, each in zip(datasets[1:], calibrate_on_folds(teachers[0], judged), strict=True)
        for video, prediction in zip(fold.held_out, each, strict=True)
    }
    write_model(workspace.TEACHER, teachers[0])
    UNSEEN.write(unseen)
    truth = {video: manual_part(operations[video]) for video in unseen}
    # A few marked moments or phases are the easy ones, and would score near 100.
    truth = {video: own for video, own in truth.items() if coverage(own, unseen[video]) >= WHOLE}
    scores = cross_validation(truth, unseen, params.phases) if truth else {}
    write_text(workspace.CROSS_VALIDATION, json.dumps(scores, indent=2))


if __name__ == "__main__":
    main()
