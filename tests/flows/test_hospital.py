"""The real pipeline's intake, on a Prefect server that is run as a hospital would run its own."""

import contextlib
import socket
import subprocess
import sys

import httpx
import pandas as pd
import pytest
from sabotage import add_video, contents
from stand_in import ENVIRONMENT, Server, until
from workspaces import change_settings

from flows.plan import read_plan


@pytest.fixture
def hospital(tmp_path):
    """The settings that reach it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "DO_NOT_TRACK": "1",
        "PREFECT_HOME": str(tmp_path / "hospital"),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_API_AUTH_STRING": "theatre:sesame",
        "no_proxy": "127.0.0.1",
    }
    own = {
        "PREFECT_SERVER_API_AUTH_STRING": "theatre:sesame",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }
    command = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    process = subprocess.Popen([sys.executable, "-m", *command], env=ENVIRONMENT | settings | own)

    def is_up():
        assert process.poll() is None
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{settings['PREFECT_API_URL']}/health", trust_env=False)

    try:
        until(is_up)
        yield settings
    finally:
        process.terminate()
        process.wait(timeout=60)


def test_an_intake_alone_brings_the_report_and_the_tables_up_to_date(workspace_copy, hospital):
    root, outputs = workspace_copy, workspace_copy / "outputs"
    student, model = contents(root / "work/student"), contents(outputs / "model")
    change_settings(root, intake={"poll_seconds": 1, "settle_seconds": 1})
    add_video(root, "arrived", 1)
    (root / "data/videos/broken.mp4").write_text("not a video")
    blank = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "color=black:64x64:1:d=30"]
    subprocess.run([*blank, root / "data/videos/blank.mp4"], check=True)
    (root / "data/videos.csv").write_text("video,split,Grade\nsynthetic03,test,\narrived,,resident")

    server = Server(root, **hospital)
    try:
        run = server.ended("intake", 1)
        until(lambda: any(line.startswith("Labelled arrived") for line in server.log(run)))
        assert (run["state_type"], run["state_name"]) == ("COMPLETED", "Completed with problems")
        assert run["state"]["message"].startswith("5 labelled.")
        until(lambda: any(line.startswith("Set aside blank: ") for line in server.log(run)))
        assert any(line.startswith("data/videos/broken.mp4: ") for line in server.log(run))

        with contextlib.chdir(root):
            upstream = read_plan(["cases"]).upstream
        assert "pseudo_label" in upstream and "student" not in upstream
        until(lambda: server.tasks(run).keys() == upstream.keys())
        tasks = server.tasks(run)
        names = {task["id"]: name for name, task in tasks.items()}
        for name, task in tasks.items():
            awaited = task["task_inputs"].get("wait_for", [])
            assert {names[each["id"]] for each in awaited} == set(upstream[name])
        assert tasks["pretrain"]["state_name"] == "Cached"
        assert any("outputs/cases.csv" in line for line in server.whole_log(run, "cases"))
    finally:
        assert server.stop() == 0
    assert not (root / "work/prefect").exists()

    page = (outputs / "report.html").read_text()
    assert '"name":"arrived"' in page and "data/videos/broken.mp4" in page
    assert 'id="behind"' in page and 'id="by-model"' in page
    assert "arrived" in set(pd.read_csv(outputs / "segments.csv")["video"])
    assert set(pd.read_csv(outputs / "cases.csv").query("Grade == 'resident'").video) == {"arrived"}
    assert (contents(root / "work/student"), contents(outputs / "model")) == (student, model)
    assert "resident" not in (root / "dvc.lock").read_text()
