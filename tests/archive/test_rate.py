from itertools import combinations

import pandas as pd
import pytest

from surgphase.archive.operations import Operation
from surgphase.archive.rate import at_next_rate, suitable_rate, typical_phase
from surgphase.config.params import RATE, make_params
from surgphase.core.timeline import NO_OPERATION, Segment, Timeline


def video(*rows, split="train", source="manual", seconds=1000):
    return Operation("id", seconds, split, Timeline.of(Segment(*r, source=source) for r in rows))


LONG = (0, 200, "A"), (200, 1000, "B")
BRIEF = (500, 502, "A"), (502, 504, "B")


@pytest.mark.parametrize(
    ("videos", "seconds"),
    [
        ([video(*LONG)], 400),
        ([video((0, 50, "A"), (90, 100, "A"), (300, 1000, "B"))], 400),
        ([video((0, 1, "A"), (399, 400, "B"), (999, 1000, "B"))], 400),
        ([video((0, 100, "A"), (100, 600, NO_OPERATION), (600, 1000, "B"))], 200),
        ([video(*LONG), video(*BRIEF)], 400),
        ([video(*LONG), video((5, 6, "A")), video((0, 9, "B"), (50, 60, "B"))], 400),
        ([video((5, 6, "A")), video(*BRIEF), video(*LONG, source="reviewed")], None),
    ],
    ids=["whole", "gaps", "clicks", "no operation", "a snippet", "one phase", "no evidence"],
)
def test_the_typical_phase(videos, seconds):
    assert typical_phase(videos) == (seconds and pytest.approx(seconds, abs=1))


@pytest.mark.parametrize(("seconds", "rate"), [(129, 0.25), (127, 0.5), (40, 1), (20, 2), (4, 2)])
def test_the_lowest_rate_that_gives_a_phase_32_samples(seconds, rate):
    rows = (0, seconds, "A"), (seconds, 2 * seconds, "B"), (2 * seconds, 1000, NO_OPERATION)
    assert suitable_rate([video(*rows)]) == rate


def test_only_auto_follows_the_annotations_and_only_those_of_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    held_out = [video(*LONG, split=split) for split in ("val", "test")]
    assert at_next_rate(make_params(), held_out).video.fps == 1
    assert at_next_rate(make_params(), [video(*LONG)]).video.fps == 0.25
    assert at_next_rate(make_params(video={"fps": 1}), [video(*LONG)]).video.fps == 1


@pytest.mark.parametrize(("stored", "rate"), [(2.0, 2), (None, 0.25)])
def test_no_label_changes_a_rate_that_auto_has_settled(tmp_path, monkeypatch, stored, rate):
    monkeypatch.chdir(tmp_path)
    RATE.write(stored)
    assert at_next_rate(make_params(), [video(*LONG)]).video.fps == rate


@pytest.mark.parametrize(
    ("folder", "rate"),
    [("cholec6/labels", 0.25), ("cholec6/surgeon2", 0.25), ("knot-tying/labels", 2)],
)
def test_real_procedures(real_data, folder, rate):
    tables = (pd.read_csv(path) for path in (real_data / folder).glob("*.csv"))
    videos = [video(*each.to_numpy(), seconds=each["end"].max()) for each in tables]
    subsets = (each for size in (1, 2, 3) for each in combinations(videos, size))
    assert {suitable_rate(each) for each in subsets} == {rate}
