"""Train the student on manual and pseudo-labels, and for comparison on the manual ones alone."""

from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.errors import plain_errors
from surgphase.models.weights import write_model
from surgphase.pipeline.datasets import (
    labelled_samples,
    miniset_examples,
    student_examples,
    tune_cnn,
)
from surgphase.pipeline.journal import curves_kept, resumable
from surgphase.pipeline.manifests import ALONE, COMPLETED, MINISET
from surgphase.training.temporal import train_temporal


@plain_errors()
def main() -> None:
    params = read_params()
    settings, phases = params.student, len(params.phases)
    loops = ["student_cnn"] * settings.retrain_cnn + ["student", ALONE]
    with resumable("student", params), curves_kept("student", *loops):
        if settings.retrain_cnn:
            train = COMPLETED.read()
            cnn = tune_cnn(train, [range(len(train))], MINISET.read().val, params)
            cnn.write(workspace.STUDENT_CNN)
        else:
            write_text(workspace.STUDENT_CNN.with_name("shared"), "It uses the teacher's CNN.\n")
        taught, alone = student_examples(params), miniset_examples(params)
        datasets = {workspace.STUDENT: taught}
        if labelled_samples(taught[0]) > labelled_samples(alone[0]):
            datasets[workspace.STUDENT_ALONE] = alone
        for path, (examples, val) in datasets.items():
            model = train_temporal(settings.model, examples, val, phases, settings, params.seed)
            write_model(path, model)


if __name__ == "__main__":
    main()
