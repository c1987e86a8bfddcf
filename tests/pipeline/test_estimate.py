import numpy as np
import pytest

from surgphase.archive.operations import Entry, Operation
from surgphase.core.timeline import NO_OPERATION, Segment, Timeline
from surgphase.models.teacher import Labelling
from surgphase.pipeline.estimate import (
    ONE_VIDEO,
    SHARED,
    changed_seconds,
    find_cases,
    with_estimate,
)
from surgphase.pipeline.manifests import Case, Labelled


def guessed(right, confidence=1.0):
    """100 s of the phase A, of which this many are labelled so."""
    parts = [(0, right, "A"), (right, 100, "B")]
    return Timeline(tuple(Segment(*p, confidence, "teacher") for p in parts if p[0] < p[1]))


def machine(name, figure, timeline=None):
    entry = Entry(name, (), Operation(name, 100, "train", None))
    return Labelled(entry, timeline or guessed(50), [], "", (Case(0, 100, figure, ()),))


def checked(name, right, confidence, split="train"):
    truth = Timeline((Segment(0, 100, "A"),))
    entry = Entry(name, (), Operation(name, 100, split, truth))
    return Labelled(entry, truth, [], "", unseen=guessed(right, confidence))


def test_with_one_checked_video_there_is_no_figure_but_still_a_flag():
    videos, estimate = with_estimate([checked("a", 80, 0.8), machine("x", 50), machine("y", 90)])
    assert estimate is None
    cases = [each.cases[0] for each in videos[1:]]
    assert cases == [Case(0, 100, None, ("doubtful",)), Case(0, 100, None, ())]


def test_the_estimate_is_the_mean_of_the_figures_and_test_videos_move_them():
    archive = [checked("a", 80, 0.8), checked("b", 70, 0.7), machine("x", 70), machine("y", 90)]
    assert with_estimate(archive)[1].accuracy == 80
    tests = [checked(f"t{n}", 50, 0.8, "test") for n in range(30)]
    videos, estimate = with_estimate(archive + tests)
    figures = [each.cases[0].expected_accuracy for each in videos[2:4]]
    assert figures == pytest.approx([40, 60], abs=3.5)
    assert estimate.accuracy == pytest.approx(np.mean(figures), abs=0.1)
    assert "doubtful" in videos[2].cases[0].flags


def test_the_interval_holds_the_truth_nine_times_in_ten():
    random, hits = np.random.default_rng(0), []
    for _ in range(400):
        bias = random.normal(0, SHARED)
        tests, others = (50 + bias + random.normal(0, ONE_VIDEO, n) for n in (4, 6))
        videos = [checked(f"t{n}", each.clip(1, 99), 0.5, "test") for n, each in enumerate(tests)]
        _, estimate = with_estimate(videos + [machine(f"x{n}", 50) for n in range(6)])
        hits.append(estimate.low <= others.mean() <= estimate.high)
    assert np.mean(hits) == pytest.approx(0.9, abs=0.04)


def test_changes_count_only_time_that_the_machine_labelled_both_times():
    before = [machine("x", 0, guessed(50)), machine("y", 0, guessed(50))]
    said = Timeline.of(
        [Segment(50, 90, "A", source="reviewed"), Segment(90, 100, NO_OPERATION, source="reviewed")]
    )
    entry = Entry("y", (), Operation("y", 100, "train", said))
    after = [machine("x", 0, guessed(80)), Labelled(entry, said.over(guessed(50)), [], "")]
    assert changed_seconds(before, [*after, machine("new", 0)]) == ({"x": 30}, 150)


@pytest.mark.parametrize("operations", [[], [[0, 1, 0, 0], [50, 100, 0, 0]]])
def test_cases_follow_the_labels_whatever_the_samples_show(operations):
    labelling = Labelling(*[None] * 5, np.array(operations, int).reshape(-1, 4))
    cases = find_cases(labelling, Timeline((Segment(0.2, 0.8, "A"),)), 1, False)
    assert cases == (Case(0.2, 0.8, None, ()),)
