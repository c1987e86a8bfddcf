"""The audit as people meet it: the file, the command, the page and the next run."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
from annotator import Server
from playwright.sync_api import expect
from typer.testing import CliRunner
from workspaces import repro

from surgphase.archive.audit import CANNOT_TELL, Moment, read_audit
from surgphase.audit.storing import answer
from surgphase.cli.main import app
from surgphase.config.params import make_params
from surgphase.core import workspace
from surgphase.core.tables import FileError
from surgphase.core.timeline import NO_OPERATION

PARAMS = make_params(phases=["Open", "Cut"], labels={"aliases": {"Incise": "Cut"}})
DURATIONS = {"a": 100, "x/b": 100, "y/b": 100}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace.AUDIT.parent.mkdir()

    def read(text):
        workspace.AUDIT.write_text(text)
        return read_audit(DURATIONS, PARAMS)

    return read


def test_the_file_is_read_as_people_save_it(read):
    rows = (
        "A.mp4;1:02,5;open\n\na;7;2\na;8;Incise\na;9;Cannot_tell\na;10;No Operation\na;11;\nx/b;;"
    )
    audit, blocking, problems = read(f"Our audit\nVideo;Time;Phase\n{rows}\na;11;Cut\na;7;cut")
    assert (audit.operations, blocking + problems) == (["x/b"], [])
    phases = ["Open", "Cut", "Cut", CANNOT_TELL, NO_OPERATION, "Cut"]
    assert [each[1:3] for each in audit.moments] == [
        *zip([62.5, 7, 8, 9, 10, 11], phases, strict=True)
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("c,1,Cut", "no video is called"),
        ("b,1,Cut", "several videos"),
        ("a,100,Cut", "no time within"),
        ("a,,Cut", "no time within"),
        ("a,1,5,Cut", "more cells"),
        ("a,1,Cutt", "nearest is 'Cut'"),
        ("a,2,Cut", "line 2 has another answer"),
    ],
)
def test_a_bad_row_is_named_and_does_not_count(read, row, cause):
    audit, [], [problem] = read(f"video,time,phase\na,2,Open\n{row}")
    assert problem.problem.startswith("line 3: ") and cause in problem.problem
    assert "Cut" not in [each.phase for each in audit.moments]


def test_a_drawn_operation_that_is_not_found_stops_training(read):
    _, [problem], [] = read("video,time,phase\nrenamed,,")
    assert problem.problem.startswith("line 2: no video is called 'renamed'")


def test_a_file_without_its_header_is_refused(read):
    with pytest.raises(FileError, match="needs a header"):
        read("a,2,Open")


def test_an_answer_keeps_every_other_cell_and_a_colleagues_answer(read):
    read("Title\nnote;video;time;phase\nmine;a;1,5;\n;gone;2;Cut\n")
    assert answer(DURATIONS, PARAMS, Moment("a", 1.5), "Open", "=Kim") == "Open"
    assert answer(DURATIONS, PARAMS, Moment("a", 1.5), "Cut", "Lee") == "Open"
    title, header, first, second = workspace.AUDIT.read_text().splitlines()
    assert (title, header) == ("Title", "note,video,time,phase,who,when")
    assert first.startswith("""mine,a,"1,5",Open,'=Kim,20""") and second == ",gone,2,Cut,,"


def test_from_the_draw_through_the_page_to_the_report(finished, tmp_path, browser):
    root = shutil.copytree(finished, tmp_path / "workspace", symlinks=True)
    with chdir(root):
        result = CliRunner().invoke(app, ["audit", "--moments", "30", "--operations", "9"])
        assert "Added 30 moments and 1 operations" in result.stdout
    table = lambda: pd.read_csv(root / workspace.AUDIT, keep_default_na=False)  # noqa: E731
    [name] = table().video.unique()
    phases = make_params().phases

    server = Server(root)
    try:
        tab = browser.new_page()
        tab.add_init_script("sessionStorage.setItem('surgphase annotator', 'Kim')")
        tab.goto(f"{server.address}audit")
        tab.get_by_role("button", name="Judge 30 moments").click(timeout=60_000)
        for shown, key in [(1, "3"), (2, "ArrowLeft"), (1, "2"), (2, "x"), (3, "0")]:
            expect(tab.locator("[aria-busy=false] #count")).to_have_text(
                f"{shown} of 30", timeout=60_000
            )
            tab.keyboard.press(key)
        expect(tab.locator("#count")).to_have_text("4 of 30", timeout=60_000)
        tab.get_by_role("button", name="Stop for now").click()
        tab.get_by_role("link", name=name).click()
        expect(tab.get_by_text("never shows a guess")).to_be_visible(timeout=60_000)
    finally:
        server.stop()
    rows = table()
    assert rows.phase[:5].tolist() == ["", phases[1], CANNOT_TELL, NO_OPERATION, ""]
    assert rows.who[1] == "Kim"

    rows.loc[1:, "phase"] = phases[1]
    rows.to_csv(root / workspace.AUDIT, index=False, sep=";")
    teacher = (root / workspace.TEACHER).stat().st_mtime_ns
    repro(root, "cases")
    labels = pd.read_csv(root / f"outputs/labels/{name}.csv").query("phase == @phases[1]")
    right = sum(((labels.start <= t) & (t < labels.end)).any() for t in map(float, rows.time[1:]))
    estimate = json.loads((root / "work/cases/estimate.json").read_text())
    assert (estimate["basis"], estimate["accuracy"]) == ("audit", round(100 * right / 30, 1))
    assert "an audit of 30 random moments" in (root / workspace.REPORT).read_text()
    assert (root / "work/snapshot" / workspace.AUDIT).read_text() == (
        root / workspace.AUDIT
    ).read_text()

    # The drawn operation's annotation reaches its labels, and no model.
    Path(root, f"data/labels/{name}.csv").write_text(f"start,phase\n0,{phases[0]}\n")
    repro(root, "cases")
    assert (root / workspace.TEACHER).stat().st_mtime_ns == teacher
    assert pd.read_csv(root / workspace.CASES).set_index("video").source[name] == "manual"
    completed = json.loads((root / "work/pseudo_label/videos.json").read_text())
    [drawn] = [each for each in completed if each["drawn"]]
    assert {each["source"] for each in drawn["timeline"]["segments"]} == {"teacher"}
