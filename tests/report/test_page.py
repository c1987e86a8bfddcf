"""What the page says."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest
from reporting import findings, labelled, timeline
from ruamel.yaml import YAML
from scipy.stats import ttest_rel

from surgphase.core import workspace
from surgphase.evaluation.metrics import evaluate
from surgphase.pipeline.manifests import ALONE, Estimate, Evaluated
from surgphase.report.charts import Axis, benefit
from surgphase.report.findings import read_study
from surgphase.report.page import SETTINGS, page

PHASES = ["Open", "Cut", "Close"]
TRUTH = timeline((50, "Open"), (100, "Cut"))
POOL = [labelled("mine", TRUTH), labelled("new", timeline((100, "Cut", 0.8), source="teacher"))]


def right(percent):
    return timeline((150 - percent, "Open"), (100, "Cut"), source="teacher")


def with_scores(**accuracies):
    predicted = {
        model: {f"test{i}": right(each) for i, each in enumerate(values)}
        for model, values in accuracies.items()
    }
    videos = [labelled(name, TRUTH, "test") for name in predicted["teacher"]]
    return findings([*POOL, *videos], PHASES, predicted)


def says(found, part):
    """The words in the element with this id."""
    match = re.search(rf'<(\w+)[^>]* id="{part}".*?</\1>', page(found), re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", match[0])).split()) if match else ""


def test_the_summary_has_one_figure_which_is_the_estimate():
    folds = evaluate({"a": TRUTH, "b": TRUTH}, {"a": right(60), "b": right(70)}, PHASES).scored()
    tested = with_scores(teacher=[85, 95], student=[70, 80], **{ALONE: [60, 70]})
    for found in (tested, findings(POOL, PHASES, cross_validated=folds)):
        estimated = replace(
            found, estimate=Estimate(79.6, 71, 99.7, "cross_validation", 2, "On two.")
        )
        assert re.findall(r"\S+%", says(estimated, "summary")) == ["80%", "71%", ">99%"]
        assert "On two. For a figure to publish, audit" in says(estimated, "trust")
        assert "not a random sample" in says(estimated, "methods")
        assert "not your archive" in says(estimated, "scores")

        assert "Not known The evidence is too thin" in says(found, "trust")
        assert "%" not in says(found, "summary") + says(found, "next")
    assert "Open 100 2 Cut 70 30" in says(found, "scores")  # Its confusion matrix
    assert "case07,test" in says(found, "get-test-videos")
    assert "Nothing to judge" in says(findings(POOL[:1], PHASES), "trust")


def test_without_an_audit_it_leads_to_one_and_vouches_for_no_duration():
    found = findings(POOL, PHASES)
    assert "choose Audit" in says(found, "audit")
    assert "--operations 15" in says(found, "audit-operations")
    assert "Cut 2 1:15 (not audited)" in says(found, "durations")
    methods = says(found, "methods")
    assert re.search("2 operations .* surgphase 1.2.3 .* 1 was annotated .* not measured", methods)


def test_it_is_dated_and_says_what_an_intake_left_as_it_was():
    assert "9 March 2030" in page(findings(POOL, PHASES))
    assert not says(findings(POOL, PHASES), "behind")
    assert "on 2 March 2030" in says(findings(POOL, PHASES, full_run=False), "behind")
    first = findings(POOL, PHASES, full_run=False, evaluated_on=None)
    assert "No student yet" in says(first, "benefit")


def test_durations_name_outliers_groups_and_what_is_left_out():
    def video(name, seconds, **more):
        return labelled(name, timeline((seconds, "Cut"), source="teacher"), **more)

    videos = [video(f"v{seconds}", seconds) for seconds in (50, 60, 60, 70, 120, 600)]
    columns = {v.entry.name: {"grade": "ab"[i // 3], "ID": f"P-{i}"} for i, v in enumerate(videos)}
    videos += [video("odd", 9, unfamiliar="it is blank"), video("late", 9, flags=("starts_late",))]
    found = findings(videos, PHASES, columns=columns)
    assert "Cut longest first 6 2 1:05" in says(found, "spreads")
    assert re.search(
        r"short v600 Cut took 10:00, 9.2 times the median\. These", says(found, "outliers")
    )
    assert re.search(
        "late Cut : cut off .* odd All phases: it is unfamiliar", says(found, "left-out")
    )
    assert re.search(r"By grade .* Cut a 3 0:57 \(not audited\) . 0.22 b", says(found, "durations"))
    assert "P-1" not in page(found)


@pytest.mark.parametrize(
    ("taught", "alone", "verdict"),
    [
        ([80, 71, 92], [70, 60, 80], "Yes .* 11.0 points higher .*beyond"),
        ([70, 60, 80], [80, 71, 92], "No, it did harm .* better on 0 of 3"),
        ([90, 60, 90], [60, 70, 80], "No clear difference .* better on 2 of 3.*within"),
        ([70, 70, 70], [70, 70, 70], "No clear difference"),
        ([90, 90], [60, 60], "Too early to say"),
    ],
)
def test_whether_the_teacher_helped(taught, alone, verdict):
    found = with_scores(teacher=taught, student=taught, **{ALONE: alone})
    assert re.search(verdict, says(found, "benefit"))
    assert bool(says(found, "get-test-videos")) == (len(taught) < 3)


def test_without_a_comparison_it_says_why():
    assert "Not known Only annotated test videos" in says(findings(POOL, PHASES), "benefit")
    untaught = findings(POOL, PHASES, evaluated=Evaluated({}, [], {}, {}, taught=False))
    assert "Nothing to add" in says(untaught, "benefit")


@pytest.mark.parametrize("seed", range(20))
def test_noise_is_what_a_paired_t_test_says(seed):
    rng = np.random.default_rng(seed)
    alone = rng.uniform(50, 90, 3 + seed)
    taught = alone + rng.normal(rng.uniform(-4, 4), 4, len(alone))
    found, expected = benefit(taught.tolist(), alone.tolist()), ttest_rel(taught, alone)
    assert (found.verdict == "noise") == (expected.pvalue > 0.05)
    interval = (found.gain - found.margin, found.gain + found.margin)
    assert interval == pytest.approx(expected.confidence_interval())


def test_next_steps_name_the_unchecked_the_unfamiliar_and_the_unseen():
    odd = labelled("bars", timeline((900, "Cut", 0.1), source="teacher"), unfamiliar="it is blank")
    steps = says(findings([*POOL, odd], PHASES), "next")
    assert re.search("unfamiliar video .* bars It is blank.* shows this phase .* 3 Close", steps)
    assert re.search(r"Review this video first new .* docs/review\.md", steps)


@pytest.mark.parametrize("values", [[], [0], [1e-7], [0.3], [-2, 13], [-1], [100], [1265]])
def test_an_axis_holds_its_values(values):
    axis = Axis.over(values)
    assert 2 <= len(axis.ticks) <= 7
    assert all(-1e-9 <= axis.share(each) <= 1 + 1e-9 for each in [0, *values])


def test_a_studys_runs_become_a_curve_and_a_damaged_file_none(tmp_path):
    runs = tmp_path / "runs.csv"
    assert read_study(runs) == {}
    rows = ["accuracy,all 6,0,90", "accuracy,1,0,50", "accuracy,1,1,60", "f1,1,0,5"]
    text = "".join(f"table5,Any title,{row},teacher\n" for row in rows)
    runs.write_text(f"table,row,score,size,repeat,value,model\n{text}")
    assert read_study(runs) == {"Teacher": [(1, 55), (6, 90)]}
    assert "Teacher: 55 at 1" in says(findings(POOL, PHASES, study=read_study(runs)), "learning")
    runs.write_text(runs.read_text().replace("50", "my note"))
    assert read_study(runs) == {}


def test_every_setting_behind_a_result_is_shown_and_reruns_the_report():
    stages = YAML(typ="safe").load(workspace.TEMPLATE / "dvc.yaml")["stages"]
    assert stages["report"]["params"] == ["phases", *SETTINGS]
    used = {key.split(".")[0] for stage in stages.values() for key in stage.get("params", [])}
    assert used - {"card"} == {"phases", *SETTINGS}  # That only describes the bundle.
