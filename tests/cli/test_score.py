import json

import pytest
from annotating import a_row_a_frame, plain, save
from typer.testing import CliRunner

from surgphase.cli.main import app
from surgphase.core.timeline import Segment, Timeline, timeline_csv
from surgphase.errors import UserError

TRUTH = plain([(0, 4, "Open"), (4, 10, "Close")])
GUESS = [("open", 50), ("close", 200)]  # Right for 8 of 10 seconds, at 25 frames a second.


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False)


def accuracy(folder, truth, predicted, *options):
    result = run(save(folder / "t", truth), save(folder / "p", predicted), "--json", *options)
    return json.loads(result.stdout)["accuracy"]


@pytest.mark.parametrize("options", [(), ("--frame-rate", 25), ("--frame-rate", 29.97)])
def test_the_published_predictions(real_data, options):
    folders = real_data / "scoring/truth", real_data / "scoring/predicted"
    scores = json.loads(run(*folders, "--json", *options).stdout)
    keys = ["accuracy", "precision", "recall", "f1", "jaccard", "edit", "f1_10", "f1_25", "f1_50"]
    expected = [86.94, 84.41, 84.01, 82.12, 72.15, 18.22, 21.22, 20.05, 14.92]
    assert [round(scores[key], 2) for key in keys] == expected
    kappas = [each["kappa"] for each in scores["by_video"]]
    assert scores["kappa"] == pytest.approx(sum(kappas) / len(kappas))


def test_the_published_deviations(real_data):
    text = run(real_data / "scoring/truth", real_data / "scoring/predicted").stdout
    for deviation in ("9.44", "7.95", "6.26", "8.41", "10.32"):
        assert f"± {deviation}" in text


@pytest.mark.parametrize(
    ("truth", "predicted", "options"),
    [
        ({"a.csv": TRUTH}, {"a-phase.txt": a_row_a_frame(GUESS)}, ()),
        ({"a.csv": TRUTH}, {"a.txt": a_row_a_frame(GUESS)}, ("--frame-rate", 25)),
        ({"a.csv": TRUTH}, {"a-phase.txt": a_row_a_frame([("open", 100), ("close", 100)])}, ()),
        ({"a.csv": TRUTH}, {"a.csv": "start,phase\n0,Open\n2,Close"}, ()),
        (
            {"a.csv": TRUTH},
            {"a.csv": plain([(0, 4, "Open"), (4, 8, "Close")]), "x/a.csv": TRUTH},
            (),
        ),
        ({"a.csv": "start,phase\n0,Open\n4,Close"}, {"a-phase.txt": a_row_a_frame(GUESS)}, ()),
        (
            {"a-phase.txt": a_row_a_frame([(5, 100), (9, 150)])},
            {"a.txt": a_row_a_frame([(5, 2), (9, 8)], step=25, header="")},
            (),
        ),
    ],
)
def test_formats_can_be_mixed(tmp_path, truth, predicted, options):
    assert accuracy(tmp_path, truth, predicted, *options) == pytest.approx(80)


@pytest.mark.parametrize(
    ("truth", "predicted", "cause"),
    [
        ({"a.csv": TRUTH, "b.csv": TRUTH}, {"a.csv": TRUTH}, "b.csv: there is no prediction"),
        ({"a.csv": TRUTH}, {"a.txt": a_row_a_frame(GUESS)}, "--frame-rate"),
        ({"a.csv": TRUTH}, {"a.csv": "start,end,phase\n0,x,Open"}, "a.csv: line 2"),
        ({"a.csv": TRUTH}, {"a.csv": plain([(0, 4, 0), (4, 10, 1)])}, "the other numbers them"),
        ({"a.csv": TRUTH}, {"a.csv": plain([(0, 4e3, "Open"), (4e3, 1e4, "Close")])}, "millis"),
        ({"a.csv": TRUTH}, {}, "not a folder"),
        (*[{"a.csv": "start,phase\n0,Open\n4,Close"}] * 2, "when the last phase"),
        (
            {"a.txt": a_row_a_frame(GUESS)},
            {"a.txt": a_row_a_frame([("open", 2), ("close", 8)])},
            "would fit at 1 frames a second",
        ),
        (
            {"a.txt": a_row_a_frame([(0, 9), (1, 9), (2, 9)])},
            {"a.txt": a_row_a_frame([(1, 9), (2, 9), (3, 9)])},
            "from 0, and the predictions from 1",
        ),
    ],
)
def test_what_would_give_a_false_score_is_refused(tmp_path, truth, predicted, cause):
    with pytest.raises(UserError, match=cause):
        accuracy(tmp_path, truth, predicted)


def test_a_workspace_lends_its_phases_aliases_and_ignored_labels(tmp_path):
    params = "phases: [Open, Close]\nlabels: {aliases: {shut: Close}, ignore: [smoke]}"
    save(tmp_path, {"params.yaml": params})
    truth = {"a.csv": plain([(0, 4, "Open"), (4, 10, "shut"), (10, 20, "smoke")])}
    assert accuracy(tmp_path, truth, {"a.csv": plain([(0, 2, 0), (2, 20, 1)])}) == pytest.approx(40)


def test_ignored_time_is_background_to_the_segment_scores(tmp_path):
    """Worked by hand with MS-TCN's rules."""
    save(tmp_path, {"params.yaml": "phases: [a, b]\nlabels: {ignore: [background]}"})
    save(tmp_path / "t", {"v.txt": "a\n" * 10 + "background\n" * 10 + "a\n" * 10 + "b\n" * 10})
    save(tmp_path / "p", {"v.txt": "a\n" * 30 + "b\n" * 10})
    scores = json.loads(run("t", "p", "--json").stdout)
    assert [round(scores[key], 1) for key in ("edit", "f1_10", "f1_50")] == [66.7, 80, 40]


def test_the_pipelines_own_outputs(tmp_path):
    rows = [(name, 0, 10, "=A") for name in ("-1/00001.MTS", "-2/00001.MTS")]
    truth = {"all.csv": plain(rows, "video,start,end,phase")}
    predicted = {
        f"{folder}/00001.csv": timeline_csv(
            Timeline((Segment(0, end, "=A", 0.5, "teacher"),)), source=source
        )
        for folder, end, source in [("-1", 10, True), ("-2", 6, False)]
    }
    assert accuracy(tmp_path, truth, predicted) == pytest.approx(80)
    text = run(tmp_path / "t", tmp_path / "p").stdout
    assert "80.00 ± 28.28" in text
    assert "=A" in text


def lines(rate, end=40):
    counts = [("a", 10), ("b", 15), ("c", end - 25)]
    return [(label, round(rate * seconds)) for label, seconds in counts]


SECONDS = plain([(0, 10, "a"), (10, 25, "b"), (25, 40, "c")])


@pytest.mark.parametrize(
    ("truth", "predicted", "blamed", "options"),
    [
        (lines(25), lines(5), "p", "--frame-rate 25 --predicted-frame-rate 5"),
        (lines(25), lines(24), "p", "--frame-rate 25 --predicted-frame-rate 24"),
        (lines(25), lines(7), "p", "--frame-rate 25 --predicted-frame-rate 7"),
        (lines(1), lines(25), "t", "--frame-rate 1 --predicted-frame-rate 25"),
        (lines(25, end=32), lines(1), "p", "--frame-rate 25 --predicted-frame-rate 1"),
        (lines(1), SECONDS, "t", "--frame-rate 1"),
        (SECONDS, lines(60), "p", "--frame-rate 60"),
        ("0 299 a\n300 749 b\n750 1199 c", SECONDS, "t", "--frame-rate 30"),
    ],
    ids=lambda value: str(value)[:14],
)
def test_the_side_at_another_rate_is_named_with_the_options(
    tmp_path, truth, predicted, blamed, options
):
    sides = [
        {"v-phase.txt": side if isinstance(side, str) else a_row_a_frame(side)}
        for side in (truth, predicted)
    ]
    with pytest.raises(UserError, match=f"/{blamed}/v-phase.txt: it reaches.*give `{options}`"):
        accuracy(tmp_path, *sides)
    assert accuracy(tmp_path, *sides, *options.split()) == pytest.approx(100)


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        (plain([(0, 10e3, "a"), (10e3, 25e3, "b"), (25e3, 31e3, "c")]), "t/v.csv: .*millis"),
        (plain([(0, 0.17, "a"), (0.17, 0.42, "b"), (0.42, 0.6, "c")]), "t/v.csv: .*in minutes"),
        ("start,phase\n0,a\n10000,b\n25000,c", "t/v.csv: .*millis"),
        ("start,end,phase\n0:00:00:00,0:00:40:00,a", "Give --frame-rate"),
        (plain([(0, 10, "P1"), (10, 40, "P2")]), "only the truth has 'P1'"),
    ],
)
def test_the_side_in_another_unit_or_spelling_is_named(tmp_path, truth, cause):
    with pytest.raises(UserError, match=cause):
        accuracy(tmp_path, {"v.csv": truth}, {"v.csv": SECONDS})


@pytest.mark.parametrize(
    ("label", "encoding"), [("Диссекция", "cp1251"), ("Założenie", "cp1250"), ("分离", "gbk")]
)
def test_another_code_page_is_not_scored_as_wrong(tmp_path, label, encoding):
    text = plain([(0, 40, "Open"), (40, 90, label)])
    with pytest.raises(UserError, match="save it as CSV UTF-8"):
        accuracy(tmp_path, {"v.csv": text.encode(encoding)}, {"v.csv": text})


@pytest.mark.parametrize(
    ("truth", "predicted", "expected"),
    [
        ("a\n" * 10 + "b\n" * 30, "a\n" * 20 + "b\n" * 20, 75),
        (plain([(0, 10.4, "a"), (10, 25, "b"), (25, 40, "c")]), SECONDS, 100),
        (plain([(2, 4, "a"), (12, 14, "c")]), SECONDS, 50),
        (SECONDS, plain([(0, 10, "a")]), 25),
        (SECONDS, timeline_csv(Timeline(), source=True), 0),
    ],
    ids=["a label a line", "overlap", "short truth", "short prediction", "no operation found"],
)
def test_what_is_scored_as_it_stands(tmp_path, truth, predicted, expected):
    assert accuracy(tmp_path, {"v.txt": truth}, {"v.txt": predicted}) == pytest.approx(expected)


@pytest.mark.parametrize("params", ["train: {lr: 0.1}", "labels: [a]", "a: [", ""])
def test_another_projects_params_are_passed_over(tmp_path, params):
    save(tmp_path, {"params.yaml": params})
    assert accuracy(tmp_path, {"a.csv": TRUTH}, {"a.csv": TRUTH}) == 100
    save(tmp_path, {"stages/pseudo_label.py": ""})
    with pytest.raises(UserError, match=r"params\.yaml"):
        accuracy(tmp_path, {}, {})


def test_phases_in_the_padding_are_wrong_or_if_it_is_unlabelled_noted(tmp_path):
    operation = [(60, 64, "Open"), (64, 70, "Close")]
    guess = save(tmp_path / "p", {"a.csv": plain([(30, 64, "Open"), (64, 70, "Close")])})
    marked = save(tmp_path / "m", {"a.csv": plain([(0, 60, "no operation"), *operation])})
    scores = json.loads(run(marked, guess, "--json").stdout)
    assert (scores["accuracy"], scores["false_phase"]) == (25, 50)
    result = run(save(tmp_path / "t", {"a.csv": plain(operation)}), guess)
    assert "0:30 of predicted phases are not scored" in result.stderr


@pytest.mark.parametrize("factor", [0.2, 0.5, 7, 10, 100, 10**6])
def test_times_in_an_unknown_unit_are_not_scored(tmp_path, factor):
    rows = [(0, 100, "Open"), (100, 700, "Cut"), (700, 1000, "Close")]
    scaled = [(round(a * factor), round(b * factor), phase) for a, b, phase in rows]
    with pytest.raises(UserError, match=r"p/a\.csv: its times agree") as raised:
        accuracy(tmp_path, {"a.csv": plain(rows)}, {"a.csv": plain(scaled)})
    assert f"divided by {factor:.5g}." in str(raised.value)
