"""Fit the teacher to the mini-set, and once more for each fold without that fold's videos."""

from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.errors import plain_errors
from surgphase.models.weights import write_model
from surgphase.pipeline.datasets import base_teacher, teacher_datasets
from surgphase.pipeline.journal import of_fold, resumable
from surgphase.training.teacher import train_teacher


@plain_errors()
def main() -> None:
    params = read_params()
    datasets, base, phases = teacher_datasets(params), base_teacher(params), len(params.phases)
    with resumable("teacher", params) as journal:
        for fold, each in enumerate(datasets):
            examples, loop = list(each.train.values()), of_fold(journal, fold)
            teacher = train_teacher(
                examples, each.val, phases, params.teacher, params.seed, loop, base
            )
            write_model(workspace.SUPERVISED / f"{fold}.safetensors", teacher)

    taught = {int(label) for each in datasets[0].train.values() for label in each.labels.unique()}
    missing = [name for index, name in enumerate(params.phases) if index not in taught]
    if missing and not base:
        print(f"No annotation shows {', '.join(missing)}, so no video will get that label.")


if __name__ == "__main__":
    main()
