import numpy as np
import pytest
from pydantic import TypeAdapter
from reporting import labelled, random_timeline

from surgphase.archive.operations import Entry, Operation
from surgphase.core.timeline import NO_OPERATION, Segment, Timeline
from surgphase.evaluation.metrics import score
from surgphase.models.teacher import Labelling
from surgphase.pipeline.estimate import (
    CHOSEN,
    ONE_VIDEO,
    accuracy,
    changed_seconds,
    cross_validated,
)
from surgphase.pipeline.manifests import Case, Labelled
from surgphase.pipeline.pseudo_labels import find_cases


def guessed(right):
    """100 s of the phase A, of which this many are labelled so."""
    parts = [(0, right, "A"), (right, 100, "B")]
    return Timeline(tuple(Segment(*p, 1.0, "teacher") for p in parts if p[0] < p[1]))


def machine(name, timeline=None):
    return labelled(name, timeline or guessed(50))


def checked(name, right, marked=100, duration=100):
    completed = Timeline((Segment(0, duration, "A", source="teacher"),))
    return labelled(
        name, Timeline((Segment(0, marked, "A"),)).over(completed), unseen=guessed(right)
    )


def test_the_estimate_is_the_mean_over_whole_annotations():
    estimate = cross_validated(
        [checked("a", 80), checked("b", 70), checked("c", 9, 9), machine("x")]
    )
    assert (estimate.accuracy, estimate.basis) == (75, "cross_validation")


@pytest.mark.parametrize(
    "annotated",
    [
        [checked("a", 80)],
        [checked(name, 100, marked=1) for name in "abc"],
        [checked(name, 100, marked=85) for name in "abc"],
        [checked(name, 100, marked=10, duration=10) for name in "abc"],
    ],
    ids=["one video", "marks", "some phases", "clips"],
)
def test_thin_evidence_gives_no_figure(annotated):
    assert cross_validated([*annotated, machine("x")]) is None


def test_the_interval_holds_the_truth_nine_times_in_ten():
    random, hits = np.random.default_rng(0), []
    for _ in range(400):
        videos = [checked(f"{each}", each) for each in random.normal(50, ONE_VIDEO, 4).clip(1, 99)]
        estimate = cross_validated(videos + [machine("x")] * 6)
        others = random.normal(random.normal(50, CHOSEN), ONE_VIDEO, 6)
        hits.append(estimate.low <= others.mean() <= estimate.high)
    assert np.mean(hits) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_accuracy_is_that_of_the_scores(seed):
    random = np.random.default_rng(seed)
    true, said = (
        random_timeline(random, ["A", NO_OPERATION, "B"] * 2, 9, 6, "manual") for _ in "ab"
    )
    true, said = Timeline.of(true.segments), Timeline.of(said.segments)
    expected = score({"a": true}, {"a": said}, ["A", "B"]).summary["accuracy"]
    assert accuracy(true, said) == pytest.approx(expected)


def test_the_operations_that_version_0_2_stored_are_read():
    stored = '{"start": 0, "end": 9, "expected_accuracy": 50, "flags": ["doubtful", "ends_early"]}'
    assert TypeAdapter(Case).validate_json(stored) == Case(0, 9, ("ends_early",))


def test_changes_count_only_time_that_the_machine_labelled_both_times():
    before = [machine("x", guessed(50)), machine("y", guessed(50))]
    said = Timeline.of(
        [Segment(50, 90, "A", source="reviewed"), Segment(90, 100, NO_OPERATION, source="reviewed")]
    )
    entry = Entry("y", (), Operation("y", 100, "train", said))
    after = [machine("x", guessed(80)), Labelled(entry, said.over(guessed(50)), [], "")]
    assert changed_seconds(before, [*after, machine("new")]) == ({"x": 30}, 150)


@pytest.mark.parametrize("operations", [[], [[0, 1, 0, 0], [50, 100, 0, 0]]])
def test_cases_follow_the_labels_whatever_the_samples_show(operations):
    labelling = Labelling(*[None] * 5, np.array(operations, int).reshape(-1, 4))
    cases = find_cases(labelling, Timeline((Segment(0.2, 0.8, "A"),)), 1, False)
    assert cases == (Case(0.2, 0.8, ()),)
