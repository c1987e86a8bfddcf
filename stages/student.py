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
    student_videos,
)
from surgphase.pipeline.journal import resumable
from surgphase.pipeline.manifests import ALONE, MINISET
from surgphase.pipeline.pretraining import tuned_cnn
from surgphase.pipeline.supervised import train_supervised


@plain_errors()
def main() -> None:
    params = read_params()
    settings, phases = params.student, len(params.phases)
    with resumable("student", params) as journal:
        if settings.retrain_cnn:
            videos = student_videos(params) + MINISET.read().val
            tuned_cnn(videos, params, journal / "student_cnn").write(workspace.STUDENT_CNN)
        else:
            write_text(workspace.STUDENT_CNN.with_name("shared"), "It uses the teacher's CNN.\n")
        taught, alone = student_examples(params), miniset_examples(params)
        datasets = {"student": (workspace.STUDENT, taught)}
        if labelled_samples(taught[0]) > labelled_samples(alone[0]) > 0:
            datasets[ALONE] = workspace.STUDENT_ALONE, alone
        for name, (path, (examples, val)) in datasets.items():
            model = train_supervised(
                settings.model, examples, val, phases, settings, params.seed, journal / name
            )
            write_model(path, model)


if __name__ == "__main__":
    main()
