"""Choose the mini-set: the annotated videos that the teacher learns from."""

from surgphase.archive.minisets import teachers_videos
from surgphase.config.params import read_params
from surgphase.errors import UserError, plain_errors
from surgphase.pipeline.manifests import ANNOTATED, CHOSEN, MiniSet


@plain_errors()
def main() -> None:
    params, annotated = read_params(), ANNOTATED.read()
    if annotated.blocking:
        lines = "".join(f"\n  {problem}" for problem in annotated.blocking)
        raise UserError(f"nothing is trained until these are mended. Earlier results stay.{lines}")
    train = teachers_videos(
        annotated.operations, annotated.annotate_first, params.sample, params.seed
    )
    val = [each for each in annotated.operations if each.split == "val"]
    CHOSEN.write(MiniSet(train, val, params.sample.folds))
    print(f"The teacher learns from {len(train)} videos.")


if __name__ == "__main__":
    main()
