import json
import socket
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from reviewing import ODD, PHASES, pretend_run
from sabotage import environment
from timed_videos import write_video
from typer.testing import CliRunner

from surgphase.archive.operations import Entry, Operation
from surgphase.cli.main import app
from surgphase.config.params import read_params
from surgphase.core.timeline import Segment, Timeline
from surgphase.editor.catalogue import Catalogue
from surgphase.editor.server import create_app, listen
from surgphase.editor.updating import compare
from surgphase.errors import UserError
from surgphase.pipeline.manifests import Labelled

HOME = "http://127.0.0.1:8000"


@pytest.fixture
def client(untrained):
    return TestClient(create_app(Catalogue(), "secret"), base_url=f"{HOME}/secret/api/")


def listed(client):
    return {row["name"]: row for row in client.get("videos").json()["rows"]}


def mark(client, name, start, end, phase, source="manual", **options):
    change = {"start": start, "end": end, "phase": phase, "source": source}
    body = {"who": "Ann", "changes": [change]}
    return client.post(f"videos/{listed(client)[name]['key']}/edits", json=body, **options)


def guesses(client, name):
    return client.post(f"videos/{listed(client)[name]['key']}/guesses", json=[])


def run():
    """As after `dvc repro`, but for the model's own files."""
    pretend_run()
    settings = {"teacher": {"phases": PHASES}, "frames": {"video": {"fps": 1}}}
    stages = {stage: {"params": {"params.yaml": each}} for stage, each in settings.items()}
    Path("dvc.lock").write_text(json.dumps({"stages": stages}))


def test_a_fault_in_the_decoder_reaches_the_page_as_it_is(client, monkeypatch):
    address = f"videos/{listed(client)['op']['key']}/picture?size=moving&time=0"
    for name, value in environment(raise_on=r"videos/op\.").items():
        monkeypatch.setenv(name, value)
    with client:
        reply = client.get(address)
    assert reply.status_code == 500 and "TypeError: open() got an unexpected" in reply.text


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
    for path in ["editor/page_files/%2e%2e/server.py", "api/videos/op", "api/videos/%2e%2e/copy"]:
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
    assert list(rows) == ["other", "op"] and "likely to be wrong" in rows["op"]["reason"]
    assert rows["op"]["segments"] == [[0, 9, "Open", True], [9, 12.3, "Close", False]]


@pytest.mark.parametrize("listing", ["video,split\nop,test\n", "video,split\nop,tset\n"])
def test_a_video_that_may_be_a_test_video_shows_no_guess(client, listing):
    run()
    assert [each["phase"] for each in guesses(client, "op").json()["segments"]] == PHASES
    Path("data/videos.csv").write_text(listing)
    assert guesses(client, "op").status_code == 400
    assert listed(client)["op"]["segments"] == []
    assert "wrong" not in listed(client)["op"]["reason"]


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
        (PHASES, ["Open", "Middle", "Close"], "annotation of op"),
        (PHASES, ["Close", ODD, "Open"], "annotation of other"),
        (["A", "B"], ["A", "C"], "someone else"),
    ],
)
def test_phases_that_would_harm_are_refused(client, was, phases, reason):
    mark(client, "op", 0, 5, ODD)
    Path("data/labels/other.csv").write_text("start,end,phase\n0,6,0\n6,12,1\n")
    assert reason in client.put("phases", json={"was": was, "phases": phases}).text
    assert read_params().phases == PHASES


def test_a_broken_review_is_listed_and_never_written_over(client):
    listed(client)
    Path("data/labels/op.review.csv").write_text(text := "start,end,phase,overrules\n0,x,Open,no\n")
    assert "op.review.csv" in client.get("videos").json()["blocking"][0]["file"]
    assert "line 2" in mark(client, "op", 6, 9, "Close").text
    assert Path("data/labels/op.review.csv").read_text() == text


def test_an_update_counts_only_the_machines_changes():
    def video(name, change, said=None, split="train"):
        segments = Segment(0, change, "A", 1, "teacher"), Segment(change, 100, "B", 1, "teacher")
        return Labelled(
            Entry(name, (), Operation(name, 100, split, said)), Timeline(segments), [], ""
        )

    old = [video("a", 50), video("b", 50), video("c", 50), video("t", 50, split="test")]
    said = Timeline((Segment(40, 60, "A"),))
    new = [video("a", 65, said), video("b", 30), old[2], video("t", 9, split="test"), video("n", 1)]
    outcome = compare(old, new, None, None)
    assert (outcome.new, outcome.compared, outcome.changed) == (1, 280, 25)
    assert outcome.most == [("b", 20), ("a", 5)]
