import numpy as np

from surgphase.archive.operations import Operation
from surgphase.config.params import make_params
from surgphase.core.timeline import Segment, Timeline
from surgphase.pipeline.timelines import completed


def test_a_filled_gap_borrows_no_confidence_from_the_annotation():
    manual = Segment(0, 8, "a")
    guess = np.zeros(10, np.int64), np.array([1.0] * 8 + [0.25, 0.75])
    operation = Operation("id", 10, "train", Timeline((manual,)))
    filled = completed(guess, operation, make_params(phases=["a", "b"]), "teacher")
    assert filled.segments == (manual, Segment(8, 10, "a", 0.5, "teacher"))
