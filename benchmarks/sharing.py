"""A teacher from cholec6 on cholec5-sparse. docs/sharing.md has the method."""

import contextlib
import io
import os

import numpy as np
import protocol

from surgphase.training.teacher import learn_from_pool, train_teacher

PARAMS = protocol.CHOLEC
protocol.SETS["sparse"] = protocol.Set(("cholec5-sparse",), "labels", (0, 1), PARAMS)


def accuracy(teacher, video, added=None):
    true, features = protocol.truth("sparse")[video], protocol.videos("sparse")[video]
    phases = teacher.posterior(features, None, 0.0 if added is None else added).phases
    return 100 * (phases == true)[true >= 0].mean()


def accuracies(size, base):
    """Of each (split, video) with that many videos annotated, and the others as the pool."""
    settings = PARAMS.teacher.model_copy(update={"steps": 0})
    for annotated, scored in protocol.splits("sparse", size):
        examples = [protocol.example("sparse", v, protocol.truth("sparse")[v]) for v in annotated]
        pool = [protocol.example("sparse", video) for video in scored]
        teacher = train_teacher(examples, [], len(PARAMS.phases), settings, PARAMS.seed, base=base)
        added = learn_from_pool(teacher, examples, pool, PARAMS.self_train.rounds)[size:]
        yield from (accuracy(teacher, *each) for each in zip(scored, added, strict=True))


def main():
    with contextlib.redirect_stderr(io.StringIO()):
        donor, _ = protocol.trained("official", protocol.truth("official"), [], steps=0)
        rows = {
            "`predict` with the model": [accuracy(donor, v) for v in protocol.truth("sparse")],
            "`init --from`, no annotation": list(accuracies(0, donor)),
            "`init --from`, one annotation": list(accuracies(1, donor)),
            "That annotation alone": list(accuracies(1, None)),
        }
    for title, found in rows.items():
        print(f"| {title} | {np.mean(found):.1f} | {min(found):.1f} |")


if __name__ == "__main__":
    if "SURGPHASE_REAL_DATA" in os.environ:
        main()
    else:
        print("Skipped: SURGPHASE_REAL_DATA is not set.")
