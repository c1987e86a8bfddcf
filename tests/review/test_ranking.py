import pytest

from surgphase.archive.operations import Entry, Operation
from surgphase.core.timeline import Segment, Timeline
from surgphase.pipeline.manifests import Doubt, Labelled
from surgphase.review.ranking import rank


def video(name, confidence, *, split="train", annotated=0.0, duration=600.0, unfamiliar=""):
    own = Timeline((Segment(0, annotated, "a"),)) if annotated else None
    guess = Timeline((Segment(0, duration, "b", confidence, "teacher"),))
    doubts = [Doubt(duration - 10, duration, 1 - confidence, "low confidence")]
    entry = Entry(name, (), Operation(name, duration, split, own))
    return Labelled(entry, (own or Timeline()).over(guess), doubts, unfamiliar)


def test_videos_are_ranked_by_the_time_expected_to_be_wrong():
    ranked = rank(
        [
            video("sure", 0.99),
            video("mostly annotated", 0.1, annotated=560),
            video("doubtful", 0.6),
            video("long", 0.9, duration=6000),
        ]
    )
    assert [each.name for each in ranked] == ["long", "doubtful", "mostly annotated", "sure"]
    assert [each.doubt for each in ranked] == pytest.approx([600, 240, 36, 6])
    assert "10:00" in ranked[1].reason and "%" not in ranked[1].reason
    assert ranked[1].doubts[0].start == 590


@pytest.mark.parametrize("annotated", [600, 599.2])
@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_an_annotated_video_is_never_suggested(annotated, split):
    assert rank([video("done", 0.1, annotated=annotated, split=split)]) == []


def test_the_teacher_has_no_say_in_test_videos():
    ranked = [
        rank([video("a", first, split="test"), video("b", second, split="test")])
        for first, second in ((0.1, 0.9), (0.9, 0.1))
    ]
    assert ranked[0] == ranked[1]
    assert [(each.action, each.doubts) for each in ranked[0]] == [("annotate", [])] * 2


def test_what_teaches_comes_first_and_unfamiliar_videos_last():
    ranked = rank(
        [
            video("blank", 0.1, unfamiliar="it is blank"),
            video("test", 0.2, split="test"),
            video("val", 0.3, split="val"),
            video("train", 0.9),
        ]
    )
    assert [each.name for each in ranked] == ["train", "val", "test", "blank"]
    assert (ranked[-1].action, ranked[-1].doubts) == ("look", [])
    assert "it is blank" in ranked[-1].reason
