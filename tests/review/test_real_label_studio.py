"""A round trip through a real Label Studio. Set SURGPHASE_LABEL_STUDIO to its executable."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import sync_playwright
from reviewing import END, ODD, annotation_of, command, exported

from surgphase.review import folder

EXECUTABLE = os.environ.get("SURGPHASE_LABEL_STUDIO")

pytestmark = pytest.mark.skipif(not EXECUTABLE, reason="SURGPHASE_LABEL_STUDIO is not set")


@pytest.fixture
def server(archive):
    """Started by the documented command. Gives its address, and the account that it prints."""
    Path("data/videos/op.mp4").rename("data/videos/é & 50% #1.mp4")
    exported()
    with Path("log").open("w") as log:
        process = subprocess.Popen(
            ["sh", "review/label-studio/start.sh"],
            env=os.environ | {"LABEL_STUDIO": EXECUTABLE, "PYTHONPATH": "", "BROWSER": "true"},
            stdin=subprocess.DEVNULL,
            stdout=log,
        )
    try:
        for _ in range(900):
            assert process.poll() is None
            sockets = psutil.Process(process.pid).net_connections()
            if listening := [each.laddr for each in sockets if each.status == "LISTEN"]:
                break
            time.sleep(1)
        ((host, port),) = listening
        assert host == "127.0.0.1"
        account = re.match(r"Log in as (\S+) with the password (\S+)", Path("log").read_text())
        yield f"http://{host}:{port}", *account.groups()
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def tab(server):
    address, email, password = server
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[offline]
        )
        tab = browser.new_page(base_url=address, viewport={"width": 1500, "height": 1400})
        tab.set_default_timeout(120_000)
        tab.goto("/user/login")
        tab.fill("[name=email]", email)
        tab.fill("[name=password]", password)
        tab.click("button[type=submit]")
        tab.wait_for_load_state()
        yield tab


def test_what_is_done_in_label_studio_comes_back_to_the_frame(tab):
    api = tab.request
    (project,) = (each["id"] for each in api.get("/api/projects").json()["results"])
    storage = {"project": project, "path": str(folder.VIDEOS.resolve())}
    assert api.post("/api/storages/localfiles/", data=storage).ok
    assert api.post(f"/api/projects/{project}/import", data=json.loads(folder.TASKS.read_text())).ok
    (listed,) = api.get("/api/tasks/", params={"project": project}).json()["tasks"]
    task = api.get(f"/api/tasks/{listed['id']}/").json()
    (copy,) = folder.VIDEOS.glob("*.mp4")
    assert api.get(task["data"]["video"]).body() == copy.read_bytes()

    def round_trip(kind):
        answer = api.get(f"/api/projects/{project}/export", params={"exportType": kind})
        Path("export.json").write_bytes(answer.body())
        result = command("import", "export.json", "--json")
        assert result.exit_code == 0, result.output
        (outcome,) = json.loads(result.stdout)["videos"]
        stored = annotation_of(outcome["name"], "reviewed")
        Path(outcome["file"] or "nothing").unlink(missing_ok=True)
        return stored

    tab.goto(f"/projects/{project}/data?task={task['id']}")
    regions, checked = tab.locator(".lsf-tree__node"), tab.locator("input[name='[checked]']")
    regions.filter(has_text="Cut").click()
    tab.locator(".lsf-label", has_text="Close").click()
    checked.check()
    tab.keyboard.press("Escape")
    tab.locator(".lsf-label", has_text="no operation").click()
    box = tab.locator(".lsf-timeline-frames__scroll").bounding_box()
    tab.mouse.move(box["x"] + 240, box["y"] + 12)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 340, box["y"] + 12, steps=4)
    tab.mouse.up()
    if not checked.is_visible():
        regions.filter(has_text="no operation").click()
    checked.check()
    with tab.expect_response("**/annotations*") as submitted:
        tab.get_by_role("button", name="Submit").click()
    annotation = submitted.value.json()
    drawn, ticked = (r["value"] for r in annotation["result"] if r["origin"] == "manual")
    assert ticked["choices"] == ["[checked]"]
    start, end = (drawn["ranges"][0]["start"] - 1) / 5, drawn["ranges"][0]["end"] / 5
    stored = round_trip("JSON")
    assert (start, end, "no operation") in stored and stored[-1] == (4, 9, "Close")

    address, shown = f"/api/annotations/{annotation['id']}/", task["predictions"][0]["result"]
    api.patch(address, data={"result": shown})
    assert round_trip("JSON") == []

    ranges = {each["value"]["timelinelabels"][0]: each["value"]["ranges"][0] for each in shown}
    assert (ranges["Open"]["end"], ranges[ODD]["start"]) == (20, 21)
    ranges["Open"]["end"] = 27  # Its frame 28 is on screen at 5.4 s.
    api.patch(address, data={"result": shown})
    assert round_trip("JSON") == [(4, 5.4, "Open"), (5.4, 6.4, ODD)]

    tick = {"from_name": "whole", "to_name": "video", "type": "choices"}
    tick["value"] = {"choices": ["I checked the whole video"]}
    api.patch(address, data={"result": [*shown, tick]})
    for kind in ("JSON", "JSON_MIN"):
        assert round_trip(kind) == [(0, 5.4, "Open"), (5.4, 9, ODD), (9, END, "Close")]
