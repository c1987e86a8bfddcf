import random
from itertools import pairwise

from surgphase.core.timeline import Segment, Stretch, Timeline
from surgphase.review.edits import judge
from surgphase.review.handout import Stamp

LENGTH = 30


def runs(phases):
    edges = [k for k in range(LENGTH + 1) if k in (0, LENGTH) or phases[k] != phases[k - 1]]

    return [Segment(a, b, phases[a], source="teacher") for a, b in pairwise(edges) if phases[a]]


def painted(phases, strokes, colours, rng):
    phases = list(phases)
    for _ in range(strokes):
        start, end = sorted(rng.sample(range(LENGTH + 1), 2))
        phases[start:end] = [rng.choice(colours)] * (end - start)
    return phases


def test_what_is_vouched_for_agrees_with_a_frame_by_frame_reading():
    rng = random.Random(0)
    for _ in range(500):
        before = painted("a" * LENGTH, 4, "abc", rng)
        after = painted(before, rng.randrange(3), ["a", "b", "c", None], rng)
        checked = [Stretch(*sorted(rng.sample(range(LENGTH), 2))) for _ in range(rng.randrange(2))]
        stamp = Stamp("id", "op", LENGTH, 0, 1, Timeline(tuple(runs(before))))
        marks = runs(after)
        rng.shuffle(marks)

        def is_new_edge(k, before=before, after=after):
            """A boundary at a new time, or the one edge by which a segment was stretched."""
            if not 0 < k < LENGTH or after[k - 1] == after[k]:
                return False
            return before[k - 1] == before[k] or any(
                (old.start, old.end)[side] == (new.start, new.end)[side]
                and (new.start, new.end)[1 - side] == k != (old.start, old.end)[1 - side]
                for new in runs(after)
                for old in runs(before)
                for side in (0, 1)
                if old.phase == new.phase
                and not any(
                    s.phase == new.phase and (s.start, s.end)[1 - side] == k for s in runs(before)
                )
            )

        expected = [
            after[k]
            if after[k] != before[k]
            or any(start <= k < end for start, end in checked)
            or is_new_edge(k)
            or is_new_edge(k + 1)
            else None
            for k in range(LENGTH)
        ]
        vouched = judge(stamp, marks, checked, 1).vouched.segments
        assert [(s.start, s.end, s.phase) for s in vouched] == [
            (s.start, s.end, s.phase) for s in runs(expected)
        ]
        assert all(each.source == "reviewed" for each in vouched)
