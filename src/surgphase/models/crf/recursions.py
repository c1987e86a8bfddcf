"""The compiled recursions of a linear-chain CRF, over one sequence, in float64.

The forward variables are kept as logarithms, so none is ever lost to underflow. The sum over a
tag's predecessors is first taken over probabilities, which costs one exponential a tag and not one
a transition. Where that sum is too small to trust, it is taken again over logarithms.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgphase.models.runtime import compiled

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

# A term this many nats below another is lost in its float64 rounding.
NEGLIGIBLE = 45.0
# Factors below e^FLOOR count as zero, which keeps products clear of slow subnormal numbers.
FLOOR = -200.0
# No term that was counted as zero could have changed a sum above this.
TRUSTED = math.exp(FLOOR + NEGLIGIBLE)


class Chain(NamedTuple):
    """A CRF's parameters, with row j listing the transitions into tag j, likeliest first."""

    start: Floats  # [K]
    end: Floats  # [K]
    sources: Ints  # [K, K] the tag that each transition leaves
    scores: Floats  # [K, K] its score
    weights: Floats  # [K, K] exp(score - the row's best score)
    degrees: Ints  # [K] how many of the row's weights are above the floor


def make_chain(start: Floats, transitions: Floats, end: Floats) -> Chain:
    """Order `transitions[from, to]` so that the recursions can skip the forbidden ones."""
    incoming = np.ascontiguousarray(transitions.T)
    sources = np.argsort(-incoming, axis=1, kind="stable")
    scores = np.take_along_axis(incoming, sources, axis=1)
    with np.errstate(invalid="ignore"):  # A tag that nothing leads to gets degree 0.
        relative = scores - scores[:, :1]
    return Chain(start, end, sources, scores, np.exp(relative), (relative > FLOOR).sum(axis=1))


@compiled(inline="always")
def _lower(rows: Floats, t: int) -> float:
    """Subtract a row's maximum from it, unless that is -inf. Returns the maximum."""
    best = -math.inf
    for j in range(rows.shape[1]):
        best = max(best, rows[t, j])
    for j in range(rows.shape[1] if best > -math.inf else 0):
        rows[t, j] -= best
    return best


@compiled()
def _step_scores(emissions: Floats, start: Floats, end: Floats) -> Floats:
    """All of a path's score but its transitions.

    Each step's emissions are measured from their maximum: the offset is the same for every path,
    and would only cost digits.
    """
    scores = emissions.copy()
    for t in range(len(scores)):
        _lower(scores, t)
    scores[0] += start
    scores[-1] += end
    return scores


@compiled()
def _exact_inflow(
    log_alpha: Floats, sources: Ints, scores: Floats, terms: Floats
) -> tuple[float, float, int]:
    """The sum over the transitions into one tag as exp(scale) * total, from logarithms.

    Returns the scale, the total, and how many transitions matter. Their parts go to `terms`.
    """
    best, total, count = -math.inf, 0.0, 0
    while count < len(sources) and scores[count] > best - NEGLIGIBLE:
        terms[count] = log_alpha[sources[count]] + scores[count]
        best = max(best, terms[count])
        count += 1
    for n in range(count):
        terms[n] = math.exp(terms[n] - best) if terms[n] - best > -NEGLIGIBLE else 0.0
        total += terms[n]
    return best, total, count


@compiled(error_model="numpy")
def forward_backward(
    emissions: Floats, allowed: Bools, chain: Chain
) -> tuple[float, Floats, Floats]:
    """Sum over the paths that keep to `allowed` [T, K], given `emissions` [T, K].

    Returns the log of the sum, less each step's best emission, the marginals [T, K] and the
    expected transition counts [K, K]. The last two are zero if no path is possible.
    """
    start, end, sources, scores, weights, degrees = chain
    steps, tags = emissions.shape
    log_alpha = _step_scores(emissions, start, end)  # Each row's maximum becomes 0.
    alpha, inflow = np.empty((steps, tags)), np.empty((steps, tags))
    terms, log_total = np.empty(tags), 0.0
    marginals, counts = np.zeros((steps, tags)), np.zeros((tags, tags))
    for t in range(steps):
        for j in range(tags):
            if not allowed[t, j]:
                log_alpha[t, j] = -math.inf
            elif t > 0:
                scale, total = scores[j, 0], 0.0
                for n in range(degrees[j]):
                    total += alpha[t - 1, sources[j, n]] * weights[j, n]
                inflow[t, j] = total
                if total <= TRUSTED:
                    scale, total, _ = _exact_inflow(log_alpha[t - 1], sources[j], scores[j], terms)
                log_alpha[t, j] += scale + math.log(total)
        log_total += _lower(log_alpha, t)
        if log_total == -math.inf:
            return log_total, marginals, counts
        for j in range(tags):
            alpha[t, j] = math.exp(log_alpha[t, j]) if log_alpha[t, j] > FLOOR else 0.0

    # Each tag hands its marginal back to its predecessors, by their shares of its inflow.
    marginals[-1] = alpha[-1] / alpha[-1].sum()
    for t in range(steps - 1, 0, -1):
        for j in range(tags):
            if marginals[t, j] < TRUSTED:
                continue
            total, count, exact = inflow[t, j], degrees[j], inflow[t, j] <= TRUSTED
            if exact:
                _, total, count = _exact_inflow(log_alpha[t - 1], sources[j], scores[j], terms)
            share = marginals[t, j] / total
            for n in range(count):
                i = sources[j, n]
                flow = share * (terms[n] if exact else alpha[t - 1, i] * weights[j, n])
                marginals[t - 1, i] += flow
                counts[i, j] += flow
    return log_total + math.log(alpha[-1].sum()), marginals, counts


@compiled()
def viterbi(
    emissions: Floats, start: Floats, transitions: Floats, end: Floats
) -> tuple[float, Ints]:
    """The best path's score, less each step's best emission, and its tags [T]. Ties go low."""
    steps, tags = emissions.shape
    scores, came_from = _step_scores(emissions, start, end), np.zeros((steps, tags), np.int32)
    total = _lower(scores, 0)
    for t in range(1, steps):
        for j in range(tags):
            best, source = -math.inf, 0
            for i in range(tags):
                if scores[t - 1, i] + transitions[i, j] > best:
                    best, source = scores[t - 1, i] + transitions[i, j], i
            scores[t, j] += best
            came_from[t, j] = source
        total += _lower(scores, t)
    path = np.full(steps, scores[-1].argmax())
    for t in range(steps - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return total, path
