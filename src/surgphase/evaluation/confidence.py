"""How well confidence foretells whether a label is right."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from surgphase.core.timeline import NO_OPERATION, Timeline, pieces

BINS = 10
COVERAGES = range(10, 101, 10)  # In percent


def judge(truth: Mapping[str, Timeline], predicted: Mapping[str, Timeline]) -> pd.DataFrame:
    """`confidence`, `right` and `seconds` over the time that accuracy counts.

    A gap where the truth has a phase is wrong, with confidence 0.
    """
    rows = []
    for name, timeline in truth.items():
        segments = predicted.get(name, Timeline()).segments
        for (start, end), (true, pred) in pieces(timeline.stated, segments):
            if true and pred:
                rows.append((pred[0].confidence, pred[0].phase == true[0].phase, end - start))
            elif true and true[0].phase != NO_OPERATION:
                rows.append((0.0, False, end - start))
    return pd.DataFrame(rows, columns=["confidence", "right", "seconds"])


def calibration_error(judged: pd.DataFrame) -> float:
    """The expected gap between confidence and accuracy, from 0 to 1, over equal bins."""
    bins = np.minimum(judged["confidence"] * BINS, BINS - 1).astype(int)
    gaps = (judged["confidence"] - judged["right"]) * judged["seconds"]
    return float(gaps.groupby(bins).sum().abs().sum() / judged["seconds"].sum())


def accuracy_by_coverage(judged: pd.DataFrame) -> pd.DataFrame:
    """The accuracy over each share of the time, taking the most confident first. In percent."""
    seconds = pd.DataFrame({"all": judged["seconds"], "right": judged["seconds"] * judged["right"]})
    totals = seconds.groupby(-judged["confidence"]).sum().cumsum()
    covered: NDArray[np.float64] = np.array(COVERAGES) / 100 * totals["all"].iloc[-1]
    right = np.interp(covered, np.r_[0, totals["all"]], np.r_[0, totals["right"]])
    return pd.DataFrame({"coverage": COVERAGES, "accuracy": 100 * right / covered})
