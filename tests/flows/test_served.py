"""One real server on loopback. The tests share it and its workspace, and the last one stops it."""

import json
import socket
import sqlite3
import stat
import subprocess
import threading
from contextlib import closing
from datetime import datetime

import httpx
import psutil
import pytest
from stand_in import (
    MARKUP,
    Server,
    finish,
    make_stand_in,
    ran,
    run,
    start,
    switch,
    until,
)
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from surgphase.config.editing import with_settings

RETRAIN = "0 3 29 2 *"
parse = datetime.fromisoformat


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    make_stand_in(root, poll_seconds=0.3, settle_seconds=1.5, retry_minutes=60, retrain=RETRAIN)
    server = Server(root)
    yield server
    server.stop()


def change_seed(root, seed):
    path = root / "params.yaml"
    path.write_text(with_settings(path.read_text(), {"seed": seed}))


def test_only_the_password_and_the_own_origin_are_let_in(server):
    own, foreign = server.url.removesuffix("/api"), "http://elsewhere.invalid"
    with httpx.Client(base_url=server.url, trust_env=False) as stranger:
        assert stranger.post("/flows/filter").status_code == 401
        assert stranger.post("/flows/filter", auth=("admin", "admin")).status_code == 401
        asking = {"Origin": foreign, "Access-Control-Request-Method": "POST"}
        assert "access-control-allow-origin" not in stranger.options("/", headers=asking).headers
        page = stranger.get(own)
    assert "<html" in page.text
    assert page.headers["content-security-policy"].startswith("default-src 'self'")

    def status(**headers):
        return server.client.post("/flows/filter", headers=headers).status_code

    assert status(Origin=own) == 200
    assert status(Origin="http://localhost:9", Host="localhost:9") == 200
    assert status(Origin=foreign) == status(Origin="null") == status(Origin=own + "1") == 403
    assert status(Origin=foreign, Host="elsewhere.invalid") == 403
    with pytest.raises(InvalidStatus, match="403"):
        events = server.url.replace("http", "ws") + "/events/out"
        connect(events, origin=foreign, subprotocols=["prefect"], proxy=None)


def test_the_server_keeps_to_this_machine_and_workspace(server):
    serve = psutil.Process(server.process.pid)
    sockets = [c for p in (serve, *serve.children(recursive=True)) for c in p.net_connections()]
    assert {end.ip for each in sockets for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}
    settings = server.client.get("/admin/settings")
    assert settings.json()["server"]["analytics_enabled"] is False
    assert server.password not in settings.text + server.output.read_text()

    home = server.root / "work/prefect"
    assert stat.S_IMODE((home / "password").stat().st_mode) == 0o600
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert (home / "prefect.db").read_bytes().startswith(b"SQLite")
    listing = ["git", "status", "--porcelain", "--untracked-files=all"]
    assert b"work/" not in subprocess.check_output(listing, cwd=server.root)


def test_deployments_are_told_apart_and_only_retraining_has_a_schedule(server):
    for flow in ("pipeline", "intake", "study"):
        assert server.deployment(flow)["name"].startswith(f"{flow}-served")
    (schedule,) = server.deployment("pipeline")["schedules"]
    assert (schedule["schedule"]["cron"], schedule["active"]) == (RETRAIN, True)
    assert server.deployment("intake")["schedules"] == server.deployment("study")["schedules"] == []


def test_a_second_serve_is_refused(server):
    status, output = run(server.root, "flows", "serve", "--port", "0")
    assert (status, output) == (1, "error: `python -m flows serve` is already running here.\n")
    assert (server.root / "work/prefect/address").read_text() == server.url


def test_a_wrong_password_and_a_wrong_schedule_are_named(server, tmp_path):
    make_stand_in(tmp_path, retrain="every Sunday")
    hospital = {"PREFECT_API_URL": server.url, "PREFECT_API_AUTH_STRING": "admin:wrong"}
    status, output = run(tmp_path, "flows", "run", **hospital)
    assert status == 1 and output.startswith("error: the Prefect server at") and "401" in output
    hospital["PREFECT_API_AUTH_STRING"] = server.password
    status, output = run(tmp_path, "flows", "serve", **hospital)
    assert status == 1 and output.startswith("error: intake.retrain in params.yaml is 'every")
    assert ran(tmp_path) == []


def test_a_plain_dvc_repro_is_shown(server):
    root, count = server.root, len(server.runs("dvc repro"))
    assert run(root, "dvc", "repro", "learn")[0] == 0
    shown = server.ended("dvc repro", count + 1)
    assert shown["state_type"] == "COMPLETED"
    server.await_states(shown, scan="Completed", learn="Completed")
    said = server.whole_log(shown, "learn")
    assert f"This is learn {MARKUP}" in said and "━" not in "".join(said)
    artifacts = server.artifacts(shown)
    assert artifacts.keys() == {"progress", "problems"}
    assert json.loads(artifacts["problems"]["data"]) == [{"file": MARKUP, "problem": "it is odd"}]
    bar = artifacts["progress"]
    assert (bar["data"], bar["description"]) == (100, r"Learning \*hard\*")
    assert bar["task_run_id"] == server.tasks(shown)["learn"]["id"]

    with switch(root, "fail-judge"):
        assert run(root, "dvc", "repro", "judge")[0] != 0
    shown = server.ended("dvc repro", count + 2)
    assert shown["state_name"] == "Failed"
    server.await_states(shown, scan="Completed", learn="Cached", judge="Failed")
    assert "error: it broke" in server.whole_log(shown, "judge")


def test_a_flow_waits_for_a_run_by_hand(server):
    root, count, before = server.root, len(server.runs("pipeline")), len(ran(server.root))
    change_seed(root, 1)
    with switch(root, "hold-learn"):
        by_hand = start(root, "dvc", "repro", "learn")
        until(lambda: ran(root)[before:] == ["scan", "learn"])
        flow = start(root, "flows", "run", "judge")
        (waiting,) = until(lambda: server.runs("pipeline")[count:])
        note = f"Waiting for the run of DVC in process {by_hand.pid}."
        until(lambda: note in server.log(waiting))
        assert ran(root)[before:] == ["scan", "learn"]
    assert finish(by_hand)[0] == finish(flow)[0] == 0
    assert ran(root)[before:] == ["scan", "learn", "scan", "judge"]
    server.await_states(waiting, scan="Completed", learn="Cached", judge="Completed")
    scores = server.artifacts(waiting)["scores"]
    assert json.loads(scores["data"]) == [{"model": "teacher", "f1": 61.5}]


def test_the_intake_labels_whole_files_only_and_rests_until_there_is_news(server, tmp_path):
    root, stop = server.root, threading.Event()

    def labelled():
        path = root / "labelled"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def copy():
        with (tmp_path / "slow.mp4").open("wb", buffering=0) as file:
            while not stop.wait(0.02):
                file.write(b"frame")

    (tmp_path / "whole.mp4").write_bytes(b"whole")
    copier = threading.Thread(target=copy)
    copier.start()
    try:
        (root / "data/videos/share").symlink_to(tmp_path)
        assert server.ended("intake", 1)["state_type"] == "COMPLETED"
        assert labelled() == [{"share/whole": 5}]
    finally:
        (root / "hold-cases").touch()
        stop.set()
        copier.join()

    def resting():
        return [each for each in server.runs("intake") if each["state_name"] == "Resting"]

    until(lambda: ran(root).count("cases") == 2)
    held = server.runs("intake")[1]
    until(lambda: "cases" in server.tasks(held))
    server.post(f"/flow_runs/{held['id']}/set_state", state={"type": "CANCELLING"})
    assert server.ended("intake", 2)["state_name"] == "Cancelled"
    server.await_states(held, scan="Completed", learn="Cached", cases="Cancelled")
    assert not any("crash" in line.lower() for line in server.log(held))
    (retry,) = until(resting)
    assert 3500 < (parse(retry["expected_start_time"]) - parse(retry["created"])).seconds <= 3600

    (root / "hold-cases").unlink()
    (tmp_path / "late.mp4").write_bytes(b"late")
    until(lambda: len(labelled()) == 2)
    assert server.ended("intake", 3)["state_type"] == "COMPLETED"
    slow = (tmp_path / "slow.mp4").stat().st_size
    assert labelled()[1] == {"share/whole": 5, "share/slow": slow, "share/late": 4}
    assert len(server.runs("intake")) == 3 and not resting()


def test_a_run_by_hand_is_refused_during_a_flow_and_stopping_leaves_no_process(server):
    root, before = server.root, len(ran(server.root))
    change_seed(root, 2)
    with switch(root, "hold-learn"):
        server.post(f"/deployments/{server.deployment('pipeline')['id']}/create_flow_run")
        until(lambda: ran(root)[before:] == ["scan", "learn"])
        status, output = run(root, "dvc", "repro")
        assert status != 0 and "is busy" in output
        assert ran(root)[before:] == ["scan", "learn"] and (root / "work/scan").exists()

        family = psutil.Process(server.process.pid).children(recursive=True)
        assert server.stop() == 0
        until(lambda: not any(map(is_alive, family)))
    with closing(sqlite3.connect(root / "work/prefect/prefect.db")) as database:
        states = database.execute("select state_type from flow_run order by start_time desc")
        assert states.fetchone() == ("CANCELLED",)
    assert "Crash" not in server.output.read_text()
    assert not (root / "work/prefect/address").exists()
    assert not list((root / "work/runs").glob("*.log"))
    socket.create_server(("127.0.0.1", httpx.URL(server.url).port)).close()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
