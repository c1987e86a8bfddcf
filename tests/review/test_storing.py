import random
from itertools import pairwise

import numpy as np
import pytest

from surgphase.core.timeline import Segment, Timeline
from surgphase.review.handout import on_frames
from surgphase.review.storing import _change

PHASES = "abc"
FRAMES = np.arange(50) / 5


def scattered(rng, source):
    edges = sorted(rng.sample(range(1000), 8))
    return Timeline(
        tuple(
            Segment(start / 100, end / 100, rng.choice(PHASES), source=source)
            for start, end in pairwise(edges)
            if rng.random() < 0.7
        )
    )


def phases(timeline, times=FRAMES):
    return timeline.indices_at(times, PHASES)


@pytest.mark.parametrize("overwrite", [False, True])
def test_rounds_of_reviews_change_only_what_they_may(overwrite):
    rng, hundredths = random.Random(0), np.arange(1000) / 100
    for _ in range(100):
        own, adds, overrules = scattered(rng, "manual"), Timeline(), Timeline()
        for _ in range(3):
            before = overrules.over(own.over(adds))
            vouched = on_frames(scattered(rng, "reviewed"))
            change = _change(before, adds, overrules, vouched, [vouched], overwrite)
            adds, overrules = change.adds, change.overrules
            after = overrules.over(own.over(adds))
            if overwrite:  # Up to the frame in which an annotated boundary lies
                wanted = phases(vouched.over(before))
                inside = phases(before) == phases(before, FRAMES + 0.195)
                assert (phases(after) == wanted)[inside].all()
            else:
                assert (phases(after, hundredths) == phases(before.over(vouched), hundredths)).all()
            again = _change(after, adds, overrules, vouched, [vouched], overwrite)
            assert (again.adds, again.overrules) == (adds, overrules)
