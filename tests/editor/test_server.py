import json
import socket
from itertools import pairwise
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from reviewing import ODD, PHASES, pretend_run
from sabotage import environment
from timed_videos import write_video
from typer.testing import CliRunner

from surgphase.archive.inventory import inspect_data
from surgphase.archive.minisets import labels_a_sample
from surgphase.cli.main import app
from surgphase.config.editing import with_settings
from surgphase.config.params import read_params
from surgphase.core.workspace import TEMPLATE
from surgphase.editor.catalogue import Catalogue
from surgphase.editor.server import create_app, listen
from surgphase.errors import UserError
from surgphase.video.faults import DecoderFault

HOME = "http://127.0.0.1:8000"
DEFAULTS = TEMPLATE / "params.yaml"


@pytest.fixture
def client(untrained):
    return TestClient(create_app(Catalogue(), "secret"), base_url=f"{HOME}/secret/api/")


def listed(client):
    return {row["name"]: row for row in client.get("videos").json()["rows"]}


def mark(client, name, start, end, phase, source="manual", was="", **options):
    change = {"start": start, "end": end, "phase": phase, "source": source, "was": was}
    body = {"who": "Ann", "changes": [change]}
    return client.post(f"videos/{listed(client)[name]['key']}/edits", json=body, **options)


def guesses(client, name):
    return client.post(f"videos/{listed(client)[name]['key']}/guesses", json=[])


def run():
    """As after `dvc repro`, but for the model's own files."""
    pretend_run()
    settings = {"pseudo_label": {"phases": PHASES}, "frames": {"video": {"fps": 1}}}
    stages = {stage: {"params": {"params.yaml": each}} for stage, each in settings.items()}
    Path("dvc.lock").write_text(json.dumps({"stages": stages}))


def test_a_fault_in_the_software_reaches_the_terminal_and_not_the_page(client, monkeypatch):
    address = f"videos/{listed(client)['op']['key']}/picture?size=moving&time=0"
    for name, value in environment(raise_on=r"videos/op\.").items():
        monkeypatch.setenv(name, value)
    with TestClient(client.app, client.base_url, raise_server_exceptions=False) as page:
        reply = page.get(address)
        with pytest.raises(DecoderFault, match="TypeError"):
            client.get(address)
    assert reply.status_code == 500 and "terminal" in reply.text and "TypeError" not in reply.text


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:8000"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Origin": "http://127.0.0.1:8001"},
        {"Origin": "null"},
    ],
)
def test_another_host_or_page_is_refused(client, headers):
    assert client.get("videos", headers=headers).status_code == 403
    assert mark(client, "op", 0, 5, "Open", headers=headers).status_code == 403
    assert listed(client)["op"]["progress"] == 0
    assert mark(client, "op", 0, 5, "Open", headers={"Origin": HOME}).status_code == 200


@pytest.mark.parametrize("path", ["/", "/api/videos", "/secre/api/videos", "/é/", "/docs"])
def test_nothing_is_served_without_the_token(client, path):
    assert client.get(HOME + path).status_code == 403


def test_only_the_page_and_the_workspaces_videos_are_served(client):
    page = client.get(f"{HOME}/secret/")
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]
    for path in [
        "editor/page_files/%2e%2e/server.py",
        "api/videos/op",
        "api/videos/%2e%2e/picture?size=moving&time=0",
    ]:
        assert client.get(f"{HOME}/secret/{path}").status_code == 404


def test_odd_requests_get_a_reason(client):
    key = listed(client)["op"]["key"]
    assert "time" in client.get(f"videos/{key}/picture?size=moving&time=nan").text
    assert client.post(f"videos/{key}/edits", content=bytes(9_000_000)).status_code == 413
    assert "no longer among the phases" in mark(client, "op", 0, 5, "Lunch").text


def test_it_listens_on_loopback_and_gives_way_on_a_taken_port(untrained):
    with listen(None) as first, listen(None) as second:
        (host, usual), (_, other) = first.getsockname(), second.getsockname()
        assert host == "127.0.0.1" and usual != other
        with pytest.raises(UserError, match=f"port {usual} cannot be used"):
            listen(usual)
    with listen(None) as again:
        assert again.family == socket.AF_INET and again.getsockname()[1] == usual


def test_an_unknown_video_is_named(untrained):
    with pytest.raises(UserError, match="'nothing'"):
        CliRunner().invoke(app, ["annotate", "nothing", "--no-browser"], catch_exceptions=False)


def test_before_training_whole_operations_are_proposed_and_progress_shows(client):
    assert list(listed(client)) == ["op", "other"]
    write_video(Path("data/videos/a clip.mp4"), 9, rate=3, first=5)
    mark(client, "other", 0, 6.167, "Open")
    rows = listed(client)
    assert [(name, row["standing"]) for name, row in rows.items()] == [
        ("other", "proposed"),
        ("op", "proposed"),
        ("a clip", "open"),
    ]
    assert "excerpt" in rows["a clip"]["reason"]
    assert rows["other"]["progress"] == pytest.approx(0.5, abs=0.001)
    assert "no model" in guesses(client, "op").text
    mark(client, "other", 6.167, 12.334, "no operation")
    assert list(listed(client).items())[-1][1]["standing"] == "done"
    assert client.get("videos").json()["edited"] == 1


def test_after_training_the_most_doubtful_comes_first(client):
    run()
    assert list(listed(client)) == ["op", "other"]
    mark(client, "op", 0, 9, "Open", "reviewed")
    rows = listed(client)
    assert list(rows) == ["other", "op"] and "0:03" in rows["op"]["reason"]
    assert rows["op"]["segments"] == [[0, 9, "Open", True], [9, 12.3, "Close", False]]


@pytest.mark.parametrize("listing", ["video,split\nop,test\n", "video,split\nop,tset\n"])
def test_a_video_that_may_be_a_test_video_shows_no_guess(client, listing):
    run()
    assert [each["phase"] for each in guesses(client, "op").json()["segments"]] == PHASES
    Path("data/videos.csv").write_text(listing)
    assert guesses(client, "op").status_code == 400
    assert listed(client)["op"]["segments"] == []
    assert "teacher" not in listed(client)["op"]["reason"]


def test_a_test_video_hides_corrections_of_guesses_and_takes_manual_ones_instead(client):
    run()
    mark(client, "op", 0, 9, "Open", "reviewed")
    Path("data/videos.csv").write_text("video,split\nop,test\n")
    assert listed(client)["op"]["progress"] == 0
    marks = mark(client, "op", 0, 4, "Open").json()["marks"]
    assert [(each["end"], each["source"]) for each in marks] == [(4, "manual")]


def test_guesses_go_when_the_footage_or_the_phases_change(client):
    run()
    write_video(Path("data/videos/other.mp4"), 37, rate=3, first=9)
    assert "not seen this video" in guesses(client, "other").text
    assert client.put("phases", json={"was": PHASES, "phases": PHASES[::-1]}).status_code == 200
    assert "other settings" in guesses(client, "op").text


@pytest.mark.parametrize(
    ("was", "phases", "reason"),
    [
        (PHASES, ["Open"], "at least 2"),
        (PHASES, [*PHASES, "open"], "differ only"),
        (PHASES, [*PHASES, "Open"], "twice"),
        (PHASES, [*PHASES, "no operation"], "no operation"),
        (PHASES, ["Open", "Middle", "Close"], f"{ODD} cannot go: the annotation of op"),
        (
            PHASES,
            ["Close", ODD, "Open"],
            "Open would not keep its meaning in the annotation of other",
        ),
        (["A", "B"], ["A", "C"], "someone else"),
    ],
)
def test_phases_that_would_harm_are_refused(client, was, phases, reason):
    mark(client, "op", 0, 5, ODD)
    Path("data/labels/other.csv").write_text("start,end,phase\n0,6,0\n6,12,1\n")
    assert reason in client.put("phases", json={"was": was, "phases": phases}).text
    assert read_params().phases == PHASES


def rename(client, **renamed):
    was = read_params().phases
    body = {"was": was, "phases": [renamed.get(each, each) for each in was], "renamed": renamed}
    return client.put("phases", json=body)


def test_a_renamed_phase_keeps_its_meaning_in_every_annotation(client):
    def phases():
        return [[each[2] for each in row["segments"]] for _, row in sorted(listed(client).items())]

    Path("params.yaml").write_text(with_settings(DEFAULTS.read_text(), {"phases": PHASES}))
    Path("data/labels/other.csv").write_text(text := "start,end,phase\n0,6,open\n6,12,Close\n")
    mark(client, "op", 0, 5, "Open")
    for old, new in pairwise(["Open", "Start", "yes: #1", "Open", "OPEN"]):
        assert rename(client, **{old: new}).is_success
        assert phases() == [[new], [new, "Close"]]
    assert rename(client, OPEN="Start").is_success
    assert "Open stands for Start" in rename(client, Close="Open").text
    assert "stands for" in rename(client, Close="Start", Start="Close").text
    assert phases() == [["Start"], ["Start", "Close"]]
    assert Path("data/labels/other.csv").read_text() == text
    assert "# Other names or numbers for phases" in Path("params.yaml").read_text()


def test_a_moved_video_keeps_its_one_review(client):
    mark(client, "op", 0, 5, "Open")
    Path("data/videos/2026").mkdir()
    Path("data/videos/op.mp4").rename("data/videos/2026/op.mp4")
    assert mark(client, "2026/op", 0, 3, "Close", was="Open").is_success
    assert [path.name for path in Path("data/labels").rglob("*.review.csv")] == ["op.review.csv"]
    assert not inspect_data(read_params()).blocking
    (earlier,) = client.get(f"videos/{listed(client)['2026/op']['key']}/versions").json()
    assert [(each["end"], each["who"]) for each in earlier["marks"]] == [(5, "Ann")]


@pytest.mark.parametrize(
    ("file", "others"), [("op.csv", True), ("op-phases.csv", True), ("all.csv", False)]
)
def test_no_mark_is_laid_over_a_file_with_a_mistake(client, file, others):
    path = Path("data/labels", file)
    path.write_text("video,start,end,phase\nop,0,6,Opn\n")
    assert file in mark(client, "op", 0, 5, "Close").text
    assert mark(client, "other", 0, 5, "Close").is_success == others
    path.write_text("video,start,end,phase\nop,0,6,Open\n")
    assert mark(client, "op", 0, 5, "Close", was="Open").is_success
    assert not inspect_data(read_params()).blocking


@pytest.mark.parametrize(("start", "end"), [(2.1, 2.2), (3, 3 + 1e-10), (12.3335, 12.334)])
def test_the_shortest_mark_stops_no_run(client, start, end):
    assert mark(client, "op", start, end, "Open").is_success
    found = inspect_data(params := read_params())
    operations = [video.entry("").operation for video in found.videos if video.timeline]
    assert not found.blocking and all(labels_a_sample(each, params) for each in operations)


def test_the_list_says_what_the_last_run_has_not_seen(client):
    def unseen():
        found = client.get("videos").json()
        return found["edited"], found["unseen"], found["other_settings"]

    mark(client, "op", 0, 9, "Open")
    run()
    assert unseen() == (0, 0, False) and listed(client)["op"]["people"] == ["Ann"]
    mark(client, "op", 0, 9, "", was="Open")
    assert listed(client)["op"]["reason"] == "Marks were removed from 0:09 of it."
    write_video(Path("data/videos/new.mp4"), 37, rate=3, first=7)
    Path("data/videos/other.mp4").unlink()
    rename(client, Close="End")
    assert unseen() == (1, 2, True)


def test_a_renaming_changes_no_annotation_and_an_earlier_edit_can_still_be_undone(client):
    mark(client, "op", 0, 9, "Open")
    run()
    mark(client, "op", 0, 5, "Close", was="Open")
    rename(client, Open="Start", Close="End")
    assert mark(client, "op", 0, 5, "Open", was="Close").is_success
    assert listed(client)["op"]["segments"] == [[0, 9, "Start", True]]
    assert client.get("videos").json()["edited"] == 0


def test_an_example_is_another_videos_change(client):
    Path("data/labels/other.csv").write_text("start,end,phase\n0,6,Open\n6,12,Close\n")
    keys = {name: row["key"] for name, row in listed(client).items()}
    (example,) = client.get(f"videos/{keys['op']}/examples").json()
    assert list(example.values()) == ["Open", "Close", keys["other"], "other", 6]
    assert client.get(f"videos/{keys['other']}/examples").json() == []


def test_the_report_and_the_tables_are_offered_and_no_other_file(client):
    Path("outputs/labels").mkdir(parents=True)
    for name in ("report.html", "cases.csv", "metrics.json", "labels/op.csv"):
        Path("outputs", name).write_text(name)
    assert client.get("videos").json()["results"] == ["report.html", "cases.csv"]
    report, table = (client.get(f"../results/{name}") for name in ("report.html", "cases.csv"))
    assert "sandbox" in report.headers["Content-Security-Policy"]
    assert table.text == "cases.csv" and "attachment" in table.headers["Content-Disposition"]
    for name in ("metrics.json", "labels%2Fop.csv", "..%2Fparams.yaml"):
        assert client.get(f"../results/{name}").status_code == 404


def test_a_broken_review_is_listed_and_never_written_over(client):
    listed(client)
    Path("data/labels/op.review.csv").write_text(text := "start,end,phase,overrules\n0,x,Open,no\n")
    assert "op.review.csv" in client.get("videos").json()["blocking"][0]["file"]
    assert "line 2" in mark(client, "op", 6, 9, "Close").text
    assert Path("data/labels/op.review.csv").read_text() == text
