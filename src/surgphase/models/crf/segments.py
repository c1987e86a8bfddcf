"""The forward-backward algorithm of a semi-Markov chain, whose segments have explicit durations.

A recording is cut into N blocks, and a segment is a run of blocks. Its score is the sum of its
emissions, divided by 1 + length / saturation: whatever makes one picture mislead makes its
neighbours mislead too, so a long stretch is not endless evidence. Time and memory grow with N.
"""

import math
from typing import NamedTuple

import numpy as np

from surgphase.models.crf.recursions import Floats, Ints
from surgphase.models.runtime import compiled

IMPOSSIBLE = -1e30
NEGLIGIBLE = 16.0  # Nats below the best
HOPELESS = 40.0  # A phase's earliest start is given up for good once it falls this far behind.


class Blocks(NamedTuple):
    """Where a segment may begin or end, and sums over the samples before each place."""

    edges: Ints  # [N + 1], from 0 to T.
    emissions: Floats  # [T + 1, K]
    trends: Floats  # [T + 1, K]: a segment gains what its second half has more than its first
    clashes: Ints  # [T + 1, K]: the samples that cannot be of this phase
    restarts: Floats  # [N + 1]: the odds that an operation which ends at this edge has another next


class SemiMarkovChain(NamedTuple):
    # [4, L + 1, K]: the score of a segment's length, for one within a recording, its first, its
    # last and its only one. No segment is longer than L.
    durations: Floats
    following: Floats  # [K, K], probabilities
    ending: Floats  # [K]: of ending an operation, on leaving a phase
    first: Floats  # [K]: of opening one
    saturation: float  # In samples


@compiled(inline="always", fastmath=True)
def _score(blocks: Blocks, chain: SemiMarkovChain, i: int, j: int, k: int) -> float:
    """Of phase k from edge i to edge j."""
    edges, emissions, trends, clashes, _ = blocks
    a, b = edges[i], edges[j]
    if clashes[a, k] != clashes[b, k]:
        return IMPOSSIBLE
    duration = chain.durations[(a == 0) + 2 * (b == edges[-1]), b - a, k]
    trend = trends[a, k] + trends[b, k] - trends[(a + b) // 2, k] - trends[(a + b + 1) // 2, k]
    evidence = emissions[b, k] - emissions[a, k] + trend
    return float(duration + evidence / (1 + (b - a) / chain.saturation))


@compiled(fastmath=True)
def segment_marginals(blocks: Blocks, chain: SemiMarkovChain) -> tuple[Floats, Floats]:
    """Each block's probability of each phase [N, K], and each edge's of a restart [N + 1]."""
    count, phases = len(blocks.edges) - 1, len(chain.first)
    earliest = np.zeros((count + 1, phases), np.int64)  # Of a segment that ends at each edge
    reach = np.searchsorted(blocks.edges, blocks.edges - (chain.durations.shape[1] - 1))
    entering, leaving = np.zeros((count + 1, phases)), np.zeros((count + 1, phases))
    widths = np.zeros(count + 1)  # The logarithm of the samples that each edge stands for
    restart, scores = np.outer(chain.ending, chain.first), np.empty(count)
    for j in range(1, count + 1):
        widths[j] = math.log((blocks.edges[min(j + 1, count)] - blocks.edges[j - 1]) / 2)
        for k in range(phases):
            best, first = IMPOSSIBLE, max(earliest[j - 1, k], reach[j])
            for i in range(first, j):
                scores[i] = entering[i, k] + _score(blocks, chain, i, j, k)
                best = max(best, scores[i])
            while first < j - 1 and scores[first] < max(best - HOPELESS, IMPOSSIBLE / 2):
                first += 1
            earliest[j, k], total = first, 1e-30
            for i in range(first, j):
                if scores[i] > best - NEGLIGIBLE:
                    total += math.exp(scores[i] - best)
            leaving[j, k] = best + math.log(total) + widths[j]
        best = leaving[j].max()
        for k in range(phases):
            total = 1e-300
            for h in range(phases):
                move = chain.following[h, k] + blocks.restarts[j] * restart[h, k]
                total += math.exp(leaving[j, h] - best) * move
            entering[j, k] = best + math.log(total)

    # Each edge hands the probability that a phase starts there back to the segments before it.
    starts, ends = np.zeros((count + 1, phases)), np.zeros((count + 1, phases))
    restarts = np.zeros(count + 1)
    ends[count] = np.exp(leaving[count] - leaving[count].max())
    ends[count] /= ends[count].sum()
    for j in range(count, 0, -1):
        for k in range(phases):
            for h in range(phases):
                share = starts[j, k] * math.exp(min(leaving[j, h] - entering[j, k], 600.0))
                anew = share * blocks.restarts[j] * restart[h, k]
                ends[j, h] += share * chain.following[h, k] + anew
                restarts[j] += anew
        for k in range(phases):
            if ends[j, k] > 1e-9:
                total = leaving[j, k] - widths[j]
                for i in range(earliest[j, k], j):
                    gap = entering[i, k] + _score(blocks, chain, i, j, k) - total
                    if gap > -NEGLIGIBLE:
                        starts[i, k] += ends[j, k] * math.exp(gap)
    marginals = starts[:count] - ends[:count]
    for j in range(1, count):
        marginals[j] += marginals[j - 1]
    return np.maximum(marginals, 0.0), restarts
