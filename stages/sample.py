"""Choose the mini-set: the annotated videos that the teacher learns from.

The stride and any fine-tuning follow the tuning set, a copy of its manual labels that small changes
leave as it is.
"""

from surgphase.archive.minisets import teachers_videos
from surgphase.archive.tuning import TUNING_SET, next_tuning_set
from surgphase.config.params import read_params
from surgphase.errors import UserError, plain_errors
from surgphase.pipeline.manifests import ANNOTATED, CHOSEN, MiniSet


@plain_errors()
def main() -> None:
    params, annotated = read_params(), ANNOTATED.read()
    if annotated.blocking:
        lines = "".join(f"\n  {problem}" for problem in annotated.blocking)
        raise UserError(f"nothing is trained until these are mended. Earlier results stay.{lines}")
    train = teachers_videos(annotated.operations, annotated.annotate_first, params)
    val = [each for each in annotated.operations if each.split == "val"]
    CHOSEN.write(MiniSet(train, val, params.sample.folds))
    tuning, reason = next_tuning_set(train + val, params)
    TUNING_SET.write(tuning)
    also = f", and from the model in {params.start_from}" if params.start_from else ""
    print(f"The teacher learns from {len(train)} videos{also}.")
    if reason and params.pretrain.fine_tune and not params.start_from:
        print(f"The CNN is fine-tuned on {len(tuning.train)}, since {reason}.")


if __name__ == "__main__":
    main()
