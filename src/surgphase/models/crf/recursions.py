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
def _row_max(rows: Floats, t: int) -> float:
    best = -math.inf
    for j in range(rows.shape[1]):
        best = max(best, rows[t, j])
    return best


@compiled()
def _exact_inflow(
    log_alpha: Floats, sources: Ints, scores: Floats, shares: Floats
) -> tuple[float, int]:
    """Log-sum-exp over the transitions into one tag, given `log_alpha` of at most 0.

    Also returns how many transitions matter, and writes their parts of the sum to `shares`.
    """
    best, count = -math.inf, 0
    while count < len(sources) and scores[count] > best - NEGLIGIBLE:
        shares[count] = log_alpha[sources[count]] + scores[count]
        best = max(best, shares[count])
        count += 1
    if best == -math.inf:
        return best, 0
    total = 0.0
    for n in range(count):
        gap = shares[n] - best
        shares[n] = math.exp(gap) if gap > -NEGLIGIBLE else 0.0
        total += shares[n]
    for n in range(count):
        shares[n] /= total
    return best + math.log(total), count


@compiled(error_model="numpy")
def forward_backward(
    emissions: Floats, allowed: Bools, chain: Chain, backward: bool
) -> tuple[float, Floats, Floats]:
    """Sum over the paths that keep to `allowed` [T, K], given `emissions` [T, K].

    Returns the log of the sum, the marginals [T, K] and the expected transition counts [K, K].
    The last two are zero without `backward`, or if no path is possible. Each step's emissions are
    measured from their maximum: the offset cancels in a likelihood, and would only cost digits.
    """
    start, end, sources, scores, weights, degrees = chain
    steps, tags = emissions.shape
    log_alpha = np.empty((steps, tags))  # Each row's maximum is 0.
    alpha = np.empty((steps, tags))
    inflow = np.empty((steps, tags))
    shares = np.empty(tags)
    marginals = np.zeros((steps, tags))
    counts = np.zeros((tags, tags))

    log_total = 0.0
    for t in range(steps):
        offset = _row_max(emissions, t)
        for j in range(tags):
            if not allowed[t, j] or emissions[t, j] == -math.inf:
                log_alpha[t, j] = -math.inf
                continue
            if t == 0:
                log_inflow = start[j]
            else:
                total = 0.0
                for n in range(degrees[j]):
                    total += alpha[t - 1, sources[j, n]] * weights[j, n]
                inflow[t, j] = total
                if total > TRUSTED:
                    log_inflow = math.log(total) + scores[j, 0]
                else:
                    log_inflow = _exact_inflow(log_alpha[t - 1], sources[j], scores[j], shares)[0]
            log_alpha[t, j] = log_inflow + (emissions[t, j] - offset)
        if t == steps - 1:
            for j in range(tags):
                log_alpha[t, j] += end[j]
        best = _row_max(log_alpha, t)
        if best == -math.inf:
            return best, marginals, counts
        log_total += best
        for j in range(tags):
            log_alpha[t, j] -= best
            alpha[t, j] = math.exp(log_alpha[t, j]) if log_alpha[t, j] > FLOOR else 0.0
    last = alpha[steps - 1].sum()
    log_total += math.log(last)
    if not backward:
        return log_total, marginals, counts

    # Each tag hands its marginal back to its predecessors, by their shares of its inflow.
    for j in range(tags):
        marginals[steps - 1, j] = alpha[steps - 1, j] / last
    for t in range(steps - 1, 0, -1):
        for j in range(tags):
            if marginals[t, j] < TRUSTED:
                continue
            if inflow[t, j] > TRUSTED:
                scale = marginals[t, j] / inflow[t, j]
                for n in range(degrees[j]):
                    i = sources[j, n]
                    flow = scale * alpha[t - 1, i] * weights[j, n]
                    marginals[t - 1, i] += flow
                    counts[i, j] += flow
            else:
                for n in range(_exact_inflow(log_alpha[t - 1], sources[j], scores[j], shares)[1]):
                    i = sources[j, n]
                    flow = marginals[t, j] * shares[n]
                    marginals[t - 1, i] += flow
                    counts[i, j] += flow
    return log_total, marginals, counts


@compiled()
def viterbi(
    emissions: Floats, start: Floats, transitions: Floats, end: Floats
) -> tuple[bool, Ints]:
    """Whether any path is possible, and the best one [T]. Ties go to the lower tag."""
    steps, tags = emissions.shape
    came_from = np.zeros((steps, tags), np.int32)
    path = np.zeros(steps, np.int64)
    score = np.empty((1, tags))
    incoming = start.copy()
    for t in range(steps):
        if t > 0:
            for j in range(tags):
                best, source = -math.inf, 0
                for i in range(tags):
                    candidate = score[0, i] + transitions[i, j]
                    if candidate > best:
                        best, source = candidate, i
                incoming[j] = best
                came_from[t, j] = source
        offset = _row_max(emissions, t)
        for j in range(tags):
            score[0, j] = incoming[j] + (emissions[t, j] - offset)
            if t == steps - 1:
                score[0, j] += end[j]
        best = _row_max(score, 0)
        if offset == -math.inf or best == -math.inf:
            return False, path
        for j in range(tags):
            score[0, j] -= best
    path[steps - 1] = score[0].argmax()
    for t in range(steps - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return True, path
