import itertools

import numpy as np
import pytest

from surgphase.models.crf.segments import Blocks, SemiMarkovChain, segment_marginals


def segmentations(count, phases):
    for inner in itertools.product([False, True], repeat=count - 1):
        cuts = [0, *(np.flatnonzero(inner) + 1), count]
        for labels in itertools.product(range(phases), repeat=len(cuts) - 1):
            yield list(zip(cuts, cuts[1:], labels, strict=False))


@pytest.mark.parametrize("seed", range(6))
def test_marginals_match_a_sum_over_every_segmentation(seed):
    random, count, phases = np.random.default_rng(seed), 1 + seed, 3
    edges = np.r_[0, random.integers(1, 4, count).cumsum()]
    longest = [100, 6][seed % 2]
    emissions, trends = random.normal(size=(2, edges[-1], phases))
    clashes = random.random((edges[-1], phases)) < [0.2, 0.2, 0]
    tables, following = random.normal(size=(4, longest + 1, phases)), random.random((3, 3))
    ending, first, odds = random.random(3), random.random(3), random.random(count + 1)

    expected, restarts = np.zeros((count, phases)), np.zeros(count + 1)
    for segments in segmentations(count, phases):
        weight = 1.0
        for i, j, k in segments:
            own, length = np.arange(edges[i], edges[j]), edges[j] - edges[i]
            if length > longest or clashes[own, k].any():
                weight = 0.0
                break
            halves = np.sign(own - own.mean())
            evidence = emissions[own, k].sum() + halves @ trends[own, k]
            duration = tables[(i == 0) + 2 * (j == count), length, k]
            weight *= np.gradient(edges)[j] * np.exp(duration + evidence / (1 + length / 2.5))
        shares = np.zeros(count + 1)
        for (_, j, h), (_, _, k) in itertools.pairwise(segments):
            anew = odds[j] * ending[h] * first[k]
            weight *= following[h, k] + anew
            shares[j] = anew / (following[h, k] + anew)
        restarts += weight * shares
        for i, j, k in segments:
            expected[i:j, k] += weight

    sums = [np.pad(each.cumsum(0), ((1, 0), (0, 0))) for each in (emissions, trends, clashes)]
    chain = SemiMarkovChain(tables, following, ending, first, 2.5)
    marginals, found = segment_marginals(Blocks(edges, *sums, odds), chain)
    np.testing.assert_allclose(marginals, expected / expected[0].sum(), atol=1e-5)
    np.testing.assert_allclose(found, restarts / expected[0].sum(), atol=1e-5)
