"""Choose the mini-set: the annotated videos that the teacher learns from.

The sampling rate is settled here too, and `read_params` gives it to whatever runs later.
"""

from surgphase.archive.minisets import teachers_videos
from surgphase.archive.rate import at_next_rate
from surgphase.config.params import RATE, read_params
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
    fps = at_next_rate(params, annotated.operations).video.fps
    RATE.write(fps if params.auto_fps else None)
    also = f", and from the model in {params.start_from}" if params.start_from else ""
    print(f"The teacher learns from {len(train)} videos{also}.")
    print(f"Videos are sampled at video.fps {fps:g}.")


if __name__ == "__main__":
    main()
