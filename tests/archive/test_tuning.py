import pytest

from surgphase.archive.operations import Operation
from surgphase.archive.tuning import FEATURE_SETTINGS, TUNING_SET, feature_settings, next_tuning_set
from surgphase.config.params import make_params
from surgphase.core.timeline import Segment, Timeline

PARAMS = make_params(phases=["A", "B"], pretrain={"fine_tune": True})


def video(name, change=400, end=1000, split="train", source="manual"):
    segments = Segment(0, change, "A", source=source), Segment(change, end, "B", source=source)
    return Operation(name, 1000, split, Timeline(segments))


FOUR = [video(name) for name in "abcd"]
VAL = video("v", split="val")


@pytest.fixture(autouse=True)
def tuned_on_four(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tuning, reason = next_tuning_set([*FOUR, VAL], PARAMS)
    assert tuning == [*FOUR, VAL] and reason
    TUNING_SET.write(tuning)
    FEATURE_SETTINGS.write(feature_settings(PARAMS))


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
        ([*FOUR, VAL, video("e")], {"edition": 2}, "settings"),
    ],
)
def test_a_new_one_is_what_a_run_from_nothing_takes(miniset, settings, reason):
    params = make_params(phases=PARAMS.phases, pretrain={"fine_tune": True, **settings})
    tuning, given = next_tuning_set(miniset, params)
    FEATURE_SETTINGS.path.unlink()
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
    old, new = (feature_settings(make_params(**each)) for each in (common, common | change))
    assert (old != new) == another


@pytest.mark.parametrize("settings", [{}, {"start_from": "model", "pretrain": {"fine_tune": True}}])
def test_without_fine_tuning_no_annotation_changes_the_features(settings):
    params = make_params(**settings)
    TUNING_SET.write(next_tuning_set(FOUR[:1], params)[0])
    FEATURE_SETTINGS.write(feature_settings(params))
    assert next_tuning_set(FOUR[1:], params) == ([], "")
