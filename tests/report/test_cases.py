"""The table of cases, and the figures on its durations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reporting import labelled, timeline
from scipy import stats

from surgphase.archive.listing import read_listing
from surgphase.archive.operations import assemble
from surgphase.core import workspace
from surgphase.pipeline.manifests import Case
from surgphase.report.cases import case_rows
from surgphase.report.durations import comparisons, duration_errors, outliers, spreads
from surgphase.report.tables import write_cases
from surgphase.video.recording import Recording

PHASES = ["Open", "Cut", "Close"]
SEVERAL = ("several_operations",)
DOUBLE = labelled(
    "double",
    timeline((10, "Cut"), (30, "Close"), (35, "Cut"), (90, None), (100, "Open"), (160, "Cut")),
    cases=(Case(0, 35, 81.26, (*SEVERAL, "starts_late")), Case(90, 160, None, SEVERAL)),
)


def cutting(name, seconds, **more):
    return labelled(name, timeline((60, "Open"), (60 + seconds, "Cut"), source="teacher"), **more)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace.LISTING.parent.mkdir()


def own_columns(text, *names):
    workspace.LISTING.write_text(text, encoding="utf-8")
    rows, mistakes = read_listing()
    assert mistakes == []
    return assemble([Recording(name, (Path(f"{name}.mp4"),)) for name in names], rows).columns


def test_the_pipelines_cases_are_sums_over_its_labels(finished):
    cases = pd.read_parquet(finished / "outputs/cases.parquet")
    as_text = pd.read_csv(finished / "outputs/cases.csv")
    pd.testing.assert_frame_equal(cases.mask(cases == ""), as_text, check_dtype=False)
    for path in finished.glob("outputs/labels/*.csv"):
        labels = pd.read_csv(path)
        sums = (labels["end"] - labels["start"]).groupby(labels["phase"]).sum()
        ours = cases[cases["video"] == path.stem].iloc[:, 3:10].sum()
        assert ours[ours > 0].to_dict() == pytest.approx(sums.to_dict())


def test_a_row_an_operation_with_the_users_own_columns(here):
    columns = own_columns(
        "video;Grade;start;BMI;ID;Grade;\ndouble.mp4;=1+1;08:00;-1.50;007;x;y\n", "double", "plain"
    )
    videos = [cutting("plain", 5), DOUBLE, labelled("nothing", timeline(), duration=9)]
    write_cases(case_rows(videos, columns), [*PHASES, "end"])
    assert workspace.CASES.read_text().splitlines() == [
        "video,start,end,Open,Cut,Close,end (phase),expected_accuracy,flags,cut_off,"
        "Grade,start (videos.csv),BMI,ID,Grade 6,column 7",
        "double,0,35,0.0,15.0,20.0,0.0,81.3,several_operations starts_late,Cut,"
        "'=1+1,08:00,-1.50,007,x,y",
        "double,90,160,10.0,60.0,0.0,0.0,,several_operations,,'=1+1,08:00,-1.50,007,x,y",
        "plain,0,65,60.0,5.0,0.0,0.0,,,,,,,,,",
    ]
    first = pd.read_parquet("outputs/cases.parquet").iloc[0]
    assert first[["Grade", "BMI", "ID"]].tolist() == ["=1+1", -1.5, "007"]


def test_an_operations_parts_give_their_columns_together(here):
    text = "video,operation,surgeon,room\na,op,Kim,\nb,op,Lee,2\nop,,Kim,2\n"
    assert own_columns(text, "a", "b") == {"op": {"surgeon": "Kim; Lee", "room": "2"}}


@pytest.mark.parametrize("text", ["video,is_test\na,yes", "video,set\na,test", "video\na"])
def test_a_column_that_may_mean_a_split_is_not_taken_for_the_users_own(here, text):
    workspace.LISTING.write_text(text)
    (mistake,) = read_listing()[1]
    assert "`split`" in mistake.problem


def test_flagged_and_cut_off_durations_are_left_out():
    videos = [
        DOUBLE,
        cutting("whole", 100),
        cutting("early", 7, flags=("ends_early",)),
        cutting("unsure", 9000, flags=("doubtful",)),
        cutting("odd", 9000, unfamiliar="it is blank"),
    ]
    found = spreads(case_rows(videos, {}), PHASES)
    assert (found["Cut"].counted, found["Cut"].quantiles[1:4]) == (2, [70, 80, 90])
    assert found["Cut"].left_out == {"cut off": 2, "doubtful": 1, "unfamiliar": 1}
    assert (found["Open"].counted, found["Close"].quantiles[2]) == (3, 20)


def test_outliers():
    videos = [cutting(f"usual{s}", s) for s in (500, 550, 600, 600, 650, 700, 1000)]
    videos += [cutting("long", 3000), cutting("short", 30)]
    videos += [cutting(f"cut{s}", s, flags=("ends_early",)) for s in (20, 2000)]
    rows = case_rows([*videos, cutting("odd", 9000, unfamiliar="it is blank")], {})
    found = outliers(rows, spreads(rows, PHASES))
    assert [(each.row.name, round(each.ratio, 2), each.exclusion) for each in found] == [
        ("long", 5, ""),
        ("cut2000", 3.33, "cut off"),
        ("short", 0.05, ""),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_groups_have_the_intervals_that_scipy_gives(seed):
    rng = np.random.default_rng(seed)
    seconds = {"Resident": rng.lognormal(6.5, 0.6, 4 + seed), "b": rng.lognormal(6, 0.3, 9)}
    videos, columns = [DOUBLE], {"double": {"grade": "b"}}
    for grade, values in seconds.items():
        for number, value in enumerate(values):
            videos.append(cutting(name := f"{grade}{number}", value))
            spelling = grade.upper() if number else grade
            columns[name] = {"grade": spelling, "note": name, "age": str(len(videos))}
    found = comparisons(case_rows(videos, columns), PHASES)

    resident, other = found["grade"]["Cut"]
    own, rest = map(np.log, seconds.values())
    alone, welch = stats.ttest_1samp(own, 0), stats.ttest_ind(own, rest, equal_var=False)
    assert (resident.name, resident.counted, other.counted) == ("Resident", 4 + seed, 9)
    assert resident.typical.value == pytest.approx(stats.gmean(seconds["Resident"]), 1e-4)
    assert resident.typical.bounds == pytest.approx(np.exp(alone.confidence_interval()), 1e-4)
    assert resident.ratio.bounds == pytest.approx(np.exp(welch.confidence_interval()), 1e-4)
    assert resident.differs == (welch.pvalue < 0.05)
    assert not any(group.differs for group in found["grade"]["Open"])
    assert found["note"] == {}
    assert [group.name.split()[0] for group in found["age"]["Cut"]] == ["up", "over"]


def test_errors_in_durations_come_from_whole_annotations_that_the_teacher_had_not_seen():
    truth = timeline((60, "Open"), (200, "Cut"))
    videos = [
        labelled(f"v{end}", truth, unseen=timeline((end, "Open"), (190, "Cut"), (200, "Close")))
        for end in (55, 70, 100)
    ]
    moments = timeline((1, "Open")).over(timeline((200, "Cut"), source="teacher"))
    videos += [labelled("seen", truth), labelled("moments", moments, unseen=truth)]
    assert {k: (v.videos, v.typical, v.worst) for k, v in duration_errors(videos).items()} == {
        "Open": (3, 10, 40),
        "Cut": (3, 20, 50),
        "Close": (3, 10, 10),
    }
