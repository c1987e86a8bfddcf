"""Train ARST on manual and pseudo-labels, if `arst.enabled` is set."""

from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.errors import plain_errors
lazy from surgphase.models.weights import write_model
lazy from surgphase.pipeline.datasets import student_examples
lazy from surgphase.pipeline.journal import resumable
lazy from surgphase.training.arst import too_short, train_arst


@plain_errors()
def main() -> None:
    params = read_params()
    if not params.arst.enabled:
        write_text(workspace.ARST.with_name("disabled"), "Set arst.enabled to train ARST.\n")
        return

    examples, validation = student_examples(params)
    with resumable("refine", params) as journal:
        arst = train_arst(
            examples, validation, len(params.phases), params.arst, params.seed, journal
        )
        write_model(workspace.ARST, arst)
    if short := [
        params.phases[each] for each in too_short(examples, len(params.phases), params.arst.cci)
    ]:
        print(
            f"ARST reports no phase that lasts {params.arst.cci / params.video.fps:g} s or less, "
            f"as these usually do: {', '.join(short)}. Lower arst.cci or raise video.fps."
        )


if __name__ == "__main__":
    main()
