from dataclasses import replace

import pytest

from surgphase.archive.operations import Operation
from surgphase.archive.tuning import TUNING_SET, TuningSet, choose_stride, next_tuning_set
from surgphase.config.params import make_params
from surgphase.core.timeline import Segment, Timeline

PARAMS = make_params(phases=["A", "B"])


def video(name, change=400, end=1000, split="train", source="manual"):
    segments = Segment(0, change, "A", source=source), Segment(change, end, "B", source=source)
    return Operation(name, 1000, split, Timeline(segments))


FOUR = [video(name) for name in "abcd"]
VAL = video("v", split="val")


@pytest.fixture(autouse=True)
def tuned_on_four(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tuning, reason = next_tuning_set([*FOUR, VAL], PARAMS)
    assert (tuning.train, tuning.val) == (FOUR, [VAL]) and reason
    TUNING_SET.write(tuning)


@pytest.mark.parametrize(
    "miniset",
    [
        [*FOUR, VAL],
        [video("a", change=490), video("b", end=950), *FOUR[2:], VAL],
        [*FOUR, VAL, *(video(name, source="reviewed") for name in "efgh")],
        [*FOUR, VAL, video("e")],
        [*FOUR, VAL, *(video(name, change=50, end=100) for name in "efgh")],
    ],
    ids=["the same", "small edits", "reviews", "a fifth video", "snippets"],
)
def test_it_stands_through_small_changes(miniset):
    assert next_tuning_set(miniset, PARAMS) == (TUNING_SET.read(), "")


@pytest.mark.parametrize(
    ("miniset", "settings", "reason"),
    [
        ([*FOUR, VAL, video("e"), video("f")], {}, "grown"),
        ([video("a", change=510), *FOUR[1:], VAL], {}, "annotation has changed"),
        ([*FOUR[1:], VAL], {}, "has gone"),
        (FOUR, {}, "has gone"),
        ([video("a", split="val"), *FOUR[1:], VAL], {}, "another split"),
        ([*FOUR, VAL, video("e")], {"pretrain": {"edition": 2}}, "settings"),
    ],
)
def test_a_new_one_is_what_a_run_from_nothing_takes(miniset, settings, reason):
    params = make_params(phases=PARAMS.phases, **settings)
    tuning, given = next_tuning_set(miniset, params)
    TUNING_SET.path.unlink()
    assert reason in given and tuning == next_tuning_set(miniset, params)[0]


@pytest.mark.parametrize(
    ("common", "change", "another"),
    [
        ({}, {"pretrain": {"steps": 7, "edition": 2}, "seed": 1}, False),
        ({}, {"pretrain": {"fine_tune": True}}, True),
        ({}, {"pretrain": {"backbone": "resnet50"}}, True),
        ({}, {"start_from": "data/model"}, True),
        ({"start_from": "data/model"}, {"pretrain": {"fine_tune": True}, "seed": 1}, False),
        ({"pretrain": {"fine_tune": True}}, {"seed": 1}, True),
    ],
)
def test_its_settings_are_those_that_give_another_cnn(common, change, another):
    old, new = (next_tuning_set(FOUR, make_params(**s))[0] for s in (common, common | change))
    assert (old.settings != new.settings) == another


@pytest.mark.parametrize(
    ("shortest", "settings", "stride"),
    [
        (400, {}, 10),
        (20, {}, 5),
        (8, {}, None),
        (8, {"video": {"fps": 2}}, 2.5),
        (400, {"video": {"fps": 0.25}}, None),
        (400, {"embed": {"coarse_to_fine": False}}, None),
    ],
)
def test_the_stride_follows_the_shortest_phase(shortest, settings, stride):
    tuning = TuningSet([video("a", 1), video("b", shortest), video("c", 500)], [], "")
    assert choose_stride(tuning, make_params(**settings)) == stride
    assert choose_stride(replace(tuning, train=[]), make_params(**settings)) is None
