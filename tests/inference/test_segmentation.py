import numpy as np
import pytest

from surgphase.core.timeline import Segment, Timeline
from surgphase.inference.segmentation import Segmenter


@pytest.mark.parametrize(("unfamiliar", "confidence"), [(False, 0.5), (True, 0)])
def test_a_filled_gap_borrows_no_confidence_from_the_annotation(unfamiliar, confidence):
    manual = Segment(0, 8, "a")
    prediction = np.zeros(10, np.int64), np.array([1.0] * 8 + [0.25, 0.75])
    segmenter = Segmenter(["a", "b"], 1, 10, Timeline((manual,)))
    filled = segmenter.timeline(prediction, "teacher", unfamiliar)
    assert filled.segments == (manual, Segment(8, 10, "a", confidence, "teacher"))


def test_a_click_between_two_samples_labels_the_nearer_unless_that_has_a_label():
    marks = [(1, 2, "a"), (6.5, 7.5, "b"), (12, 13, "a"), (13, 14, "b"), (22, 23, "b")]
    segmenter = Segmenter(["a", "b"], 0.25, 23, Timeline(tuple(Segment(*each) for each in marks)))
    assert segmenter.known(6).tolist() == [0, -1, 1, 0, -1, 1]
