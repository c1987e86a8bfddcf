"""Choose the mini-set: the annotated videos that the teacher learns from."""

from surgphase.archive.minisets import choose_miniset
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.errors import UserError, plain_errors
from surgphase.pipeline.manifests import ANNOTATED, CHOSEN, MiniSet
from surgphase.pipeline.timelines import manual_part


@plain_errors()
def main() -> None:
    params, annotated = read_params(), ANNOTATED.read()
    if annotated.blocking:
        lines = "".join(f"\n  {problem}" for problem in annotated.blocking)
        raise UserError(f"nothing is trained until these are mended. Earlier results stay.{lines}")
    train = [each for each in annotated.operations if each.split == "train"]
    val = [each for each in annotated.operations if each.split == "val"]
    if annotated.annotate_first:
        raise UserError(
            "no training video is annotated yet. Annotate these first, whose lengths are typical "
            f"of the archive, and put the annotations in {workspace.ANNOTATIONS}:"
            + "".join(f"\n  {name}" for name in annotated.annotate_first)
        )
    if not train:
        raise UserError(f"{workspace.LISTING} holds out every video. Set some to `train`.")
    if params.sample.size is not None:
        # Videos with only reviewed labels come on top, and take no annotated video's place.
        durations = {each.id: each.duration for each in train if manual_part(each).segments}
        chosen = choose_miniset(durations, params.sample.size, params.sample.repeat, params.seed)
        train = [each for each in train if each.id in chosen or each.id not in durations]
    CHOSEN.write(MiniSet(train, val, params.sample.folds))
    print(f"The teacher learns from {len(train)} videos.")


if __name__ == "__main__":
    main()
