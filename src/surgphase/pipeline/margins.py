"""All that may belong to each phase, which is more where the teacher is unsure."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from surgphase.core.timeline import Segment

FAINT = 0.005  # Time with less belief in a phase is left out of it.
FADING = 0.005  # The share of an operation over which a belief, carried aside, falls by a factor e
MOST = 1.9  # All phases' stretches together, in lengths of the operation


def likely_stretches(
    belief: NDArray[np.float32],
    guessed: NDArray[np.bool_],
    phases: Sequence[str],
    fps: float,
    operations: int,
) -> tuple[Segment, ...]:
    """From a recording's belief [T, phases + 1], within the samples [T] whose phase was guessed.

    A decoder is too sure of its boundaries, so each belief also counts, fading, for the time
    around it.
    """
    if not guessed.any():
        return ()
    during = max(1.0, float(belief[:, :-1].sum())) / max(1, operations)
    ramp = np.arange(len(belief))[:, None] / (FADING * during)
    logs = np.log(belief[:, :-1].astype(float).clip(min=1e-30))
    forwards = np.maximum.accumulate(logs + ramp) - ramp
    backwards = np.maximum.accumulate((logs - ramp)[::-1])[::-1] + ramp
    scores = np.where(guessed[:, None], np.maximum(forwards, backwards), -np.inf)

    ranked = np.append(np.sort(scores, axis=None)[::-1], -np.inf)
    least = max(np.log(FAINT), ranked[min(int(MOST * guessed.sum()), scores.size)])
    edges = np.diff(scores > least, axis=0, prepend=False, append=False)
    return tuple(
        Segment(first / fps, stop / fps, phase, source="teacher")
        for phase, own in zip(phases, edges.T, strict=True)
        for first, stop in np.flatnonzero(own).reshape(-1, 2).tolist()
    )
