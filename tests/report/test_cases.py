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
from surgphase.report.durations import Means, outliers, spreads
from surgphase.report.tables import write_cases
from surgphase.video.recording import Recording

PHASES = ["Open", "Cut", "Close"]
SEVERAL = ("several_operations",)
DOUBLE = labelled(
    "double",
    timeline((10, "Cut"), (30, "Close"), (35, "Cut"), (90, None), (100, "Open"), (160, "Cut")),
    cases=(Case(0, 35, (*SEVERAL, "starts_late")), Case(90, 160, SEVERAL)),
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
        "video,start,end,Open,Cut,Close,end (phase),split,source,flags,cut_off,"
        "Grade,start (videos.csv),BMI,ID,Grade 6,column 7",
        "double,0,35,0.0,15.0,20.0,0.0,train,manual,several_operations starts_late,Cut,"
        "'=1+1,08:00,-1.50,007,x,y",
        "double,90,160,10.0,60.0,0.0,0.0,train,manual,several_operations,,'=1+1,08:00,-1.50,007,x,y",
        "plain,0,65,60.0,5.0,0.0,0.0,train,teacher,,,,,,,,",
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
        cutting("odd", 9000, unfamiliar="it is blank"),
    ]
    found = spreads(case_rows(videos, {}), PHASES)
    assert (found["Cut"].counted, found["Cut"].quantiles[1:4]) == (2, [70, 80, 90])
    assert found["Cut"].left_out == {"cut off": 2, "unfamiliar": 1}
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


def compared(videos, columns):
    return Means(case_rows(videos, columns), []).comparisons(PHASES)


@pytest.mark.parametrize("seed", range(3))
def test_annotated_groups_have_the_intervals_that_scipy_gives(seed):
    rng = np.random.default_rng(seed)
    seconds = {"Resident": rng.normal(900, 20, 4 + seed), "b": rng.normal(900, 10, 9)}
    videos, columns = [DOUBLE], {"double": {"grade": "b"}}
    for grade, values in seconds.items():
        for number, value in enumerate(values):
            videos.append(labelled(name := f"{grade}{number}", timeline((value, "Cut"))))
            columns[name] = {"grade": grade.upper() if number else grade, "age": str(len(videos))}
    found = compared(videos, columns)

    resident, other = found["grade"].phases["Cut"]
    own, rest = seconds.values()
    assert (resident.name, resident.counted, other.counted) == ("Resident", 4 + seed, 9)
    assert resident.mean.basis == "annotations"
    assert resident.mean.bounds == pytest.approx(stats.ttest_1samp(own, 0).confidence_interval())
    welch = stats.ttest_ind(np.log(own), np.log(rest), equal_var=False).confidence_interval()
    assert resident.ratio_bounds == pytest.approx(np.exp(welch), 1e-3)
    assert [group.name.split()[0] for group in found["age"].phases["Cut"]] == ["up", "over"]


def test_the_machines_groups_have_no_interval_and_unlike_labelling_is_named():
    videos = [cutting(f"m{n}", 100 + n) for n in range(4)]
    videos += [labelled(f"p{n}", timeline((100 + n, "Cut"))) for n in range(4)]
    columns = {
        v.entry.name: {"who": v.entry.name[0], "side": "ab"[n % 2], "ID": f"P{n}", "site": "x"}
        for n, v in enumerate(videos)
    }
    found = compared(videos, columns)
    machine, person = found["who"].phases["Cut"]
    assert (machine.mean.basis, machine.mean.bounds, machine.ratio_bounds) == (
        "machine",
        None,
        None,
    )
    assert person.mean.bounds and machine.ratio == pytest.approx(1)
    assert [each.remark for each in found.values()] == [
        "The machine labelled 100% of “m”, and 0% of “p”.",
        "",
        "half of its values or more occur only once, as names and dates do",
        "it has the same value wherever it is filled in",
    ]


@pytest.mark.parametrize(
    ("parts", "source"),
    [
        ({"manual": 99, "teacher": 100}, "manual"),
        ({"manual": 50, "reviewed": 100}, "reviewed"),
        ({"reviewed": 1, "teacher": 100}, "mixed"),
        ({"teacher": 100}, "teacher"),
    ],
)
def test_an_operations_source(parts, source):
    labels = timeline()
    for who, end in parts.items():
        labels = labels.over(timeline((end, "Cut"), source=who))
    assert case_rows([labelled("a", labels)], {})[0].source == source
