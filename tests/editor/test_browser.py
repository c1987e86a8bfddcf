"""Chromium against `surgphase annotate`. The tests share a server, and each has its own video."""

import csv
import json
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest
from annotator import Annotator, Server, annotating
from playwright.sync_api import expect
from timed_videos import write_video

from surgphase.config.params import make_params
from surgphase.core.timeline import Stretch
from surgphase.pipeline.manifests import LABELLED

PHASES = make_params().phases
ODD = "<img src=x onerror=alert(1)> & #é"
expect.set_options(timeout=60_000)


def rows(path, *columns):
    table = csv.DictReader(path.read_text().splitlines()) if path.exists() else []
    return [tuple(float(r[c]) if c in ("start", "end") else r[c] for c in columns) for r in table]


def saved(server, name, *columns):
    return rows(server.root / f"data/labels/{name}.review.csv", "start", "end", "phase", *columns)


@pytest.fixture(scope="module")
def server(finished, tmp_path_factory):
    """synthetic03 is a test video with no annotation, and synthetic04 has the teacher's labels."""
    root = shutil.copytree(finished, tmp_path_factory.mktemp("editor") / "workspace", symlinks=True)
    (root / "data/labels/synthetic03.csv").unlink()
    server = Server(root)
    yield server
    server.stop()


@pytest.fixture
def fresh(server, request):
    """The name of a 30 s video that no model has seen. It leaves the archive after the test."""
    name = getattr(request, "param", request.node.name)
    path = write_video(server.root / f"data/videos/{name}.mp4", 150, rate=5, first=len(name))
    yield name
    path.unlink()
    (server.root / f"data/labels/{name}.review.csv").unlink(missing_ok=True)


@pytest.fixture
def ann(browser, server):
    with annotating(browser, server.address) as person:
        yield person


def test_what_is_set_comes_out_exactly_so_after_an_update(server, ann):
    tab = ann.open("synthetic03").tab
    assert ann.ribbon() == []
    expect(tab.locator("#note")).to_contain_text("test video")
    for second, key in [(3, "1"), (40, "4"), (20, "2"), (0, "0")]:
        ann.go(second)
        ann.press(key)
    last = saved(server, "synthetic03")[-1]
    assert last[:2] == (40, 41)  # The last phase is no label until it is confirmed.
    ann.press("Shift+C")

    tab.click("#home")
    before = ann.open("synthetic04").ribbon()
    assert before and all(guess for *_, guess in before)
    assert not saved(server, "synthetic04")
    ann.go(30)
    ann.press("6")
    assert saved(server, "synthetic04", "source", "who") == [(30, 31, PHASES[5], "reviewed", "Ann")]
    assert sum(w for _, w, colour, _ in ann.ribbon() if colour == "c5") != sum(
        w for _, w, colour, _ in before if colour == "c5"
    )
    ann.press("Control+z")
    assert ann.ribbon() == before and not saved(server, "synthetic04")
    ann.press("Control+Shift+z")
    ann.go(50)
    ann.press("i", "Shift+ArrowRight", "o", "0")
    ann.go(12)
    ann.press("Shift+7")
    ann.press("n")
    expect(tab.locator("#doubt")).to_contain_text("likely to be wrong")
    ann.press("End", "c")
    marks = saved(server, "synthetic04")
    assert {(12, 13, PHASES[6]), (30, 31, PHASES[5]), (50, 60, "no operation")} < set(marks)

    tab.click("#update")
    expect(tab.locator("#updating progress")).to_be_visible()
    expect(tab.locator("#update-title")).not_to_have_text("Updating the archive", timeout=900_000)
    expect(tab.locator("#updating")).to_contain_text("the model's labels changed", timeout=1000)

    def labels(name):
        return rows(server.root / f"outputs/labels/{name}.csv", "start", "end", "phase", "source")

    said = [row[:3] for row in labels("synthetic04") if row[3] != "teacher"]
    assert said == [mark for mark in marks if mark[2] != "no operation"]
    assert not any(start < 60 and end > 50 for start, end, *_ in labels("synthetic04"))
    [*starts, (start, end, phase, source)] = labels("synthetic03")
    assert starts == [(3, 20, PHASES[0], "manual"), (20, 40, PHASES[1], "manual")]
    assert (start, phase, source) == (40, PHASES[3], "manual") and end > 60
    assert "accuracy" in json.loads((server.root / "outputs/metrics.json").read_text())["teacher"]


@pytest.mark.parametrize("fresh", [ODD], indirect=True)
def test_fingers_on_a_tablet_and_a_name_that_stays_text(browser, server, fresh):
    tablet = {"viewport": {"width": 820, "height": 1180}, "has_touch": True, "is_mobile": True}
    with annotating(browser, server.address, **tablet) as ann:
        tab = ann.open(fresh).tab
        expect(tab.locator("#title")).to_have_text(ODD)
        box, screen = tab.locator("#labels").bounding_box(), tab.context.new_cdp_session(tab)

        def touch(*moments):
            """Each moment holds the seconds, on the whole ribbon, at which fingers lie."""
            kinds = ["touchStart", *["touchMove"] * (len(moments) - 1), "touchEnd"]
            for kind, seconds in zip(kinds, [*moments, []], strict=True):
                places = [box["x"] + box["width"] * each / 30 for each in seconds]
                points = [{"x": x, "y": box["y"] + 20, "id": i} for i, x in enumerate(places)]
                screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

        tab.tap(f"[data-phase={PHASES[0]}]")
        touch([10])
        tab.tap(f"[data-phase={PHASES[1]}]")
        tab.tap("[data-command=confirmAll]")
        ann.settle()
        touch([10], [13], [18])
        ann.settle()
        ends = {phase: end for _, end, phase in saved(server, fresh)}
        assert ends == {PHASES[0]: pytest.approx(18, abs=0.1), PHASES[1]: 30}
        touch([14, 16], [12, 18], [9, 21])
        assert tab.locator("#window").bounding_box()["width"] < box["width"] / 3
        assert tab.evaluate("document.documentElement.scrollWidth") == 820


def test_pictures_come_before_the_copy_and_then_from_it(server, fresh, ann):
    tab = ann.tab
    tab.route("**/copy", lambda route: route.abort())
    ann.open(fresh).go(17)
    assert ann.shown_time() == pytest.approx(17, abs=0.001)
    ann.press("l", "l", "Space")
    expect(tab.locator("[data-speed='16']")).to_have_attribute("aria-pressed", "true")
    expect(tab.locator("#clock")).to_have_text("0:29 / 0:30")
    assert ann.shown_time() == pytest.approx(29.8, abs=0.001)

    tab.unroute("**/copy")
    tab.reload()
    tab.wait_for_selector("#labels[aria-busy=false]")
    tab.route("**/picture?*", lambda route: route.abort())
    # With no other source, a picture at 0:05 can only be the copy's.
    deadline = time.monotonic() + 120
    while tab.get_attribute("#picture canvas", "data-time") != "5":
        assert time.monotonic() < deadline
        ann.go(5)
        tab.wait_for_timeout(500)


def test_outside_views_are_blurred_until_asked_for(server, ann, monkeypatch):
    monkeypatch.chdir(server.root)
    LABELLED.write([replace(each, outside=(Stretch(0, 30),)) for each in LABELLED.read()])

    def detail(second):
        """The mean difference between pixels a few apart."""
        ann.go(second)
        assert ann.shown_time() == pytest.approx(second, abs=0.5)
        return ann.tab.locator("#picture canvas").evaluate(
            """canvas => { const {data} = canvas.getContext('2d').getImageData(0, 0, 1280, 600);
                let sum = 0;
                for (let i = 80; i < data.length; i += 404) sum += (data[i] - data[i - 80]) ** 2;
                return sum; }"""
        )

    ann.open("synthetic01")
    ann.shown_time()
    expect(ann.tab.locator("#veil")).to_be_visible()  # From the very first frame
    blurred, clear = detail(25), detail(40)
    expect(ann.tab.locator("#film .blurred").first).to_be_attached()
    ann.press("v")
    assert detail(25) > 1.5 * blurred and detail(40) == clear
    expect(ann.tab.locator(".blurred")).to_have_count(0)


def test_two_editors_at_once(browser, server, fresh, ann):
    def label(person, start, key):
        person.go(start)
        for each in ("i", "Shift+ArrowRight", "o", key):
            person.tab.keyboard.press(each)

    with annotating(browser, server.address, who="Bob") as bob:
        ann.open(fresh), bob.open(fresh)
        bob.tab.context.set_offline(True)  # So that he cannot see what she does.
        label(ann, 0, "1")
        ann.settle()
        label(bob, 5, "2")
        expect(bob.tab.locator("#saved")).to_have_text("Not saved")
        bob.tab.context.set_offline(False)
        expect(bob.tab.locator("#clashes")).to_contain_text(f"0:05 to 0:10{PHASES[0]} (Ann")
        assert saved(server, fresh, "who") == [(0, 10, PHASES[0], "Ann")]
        bob.tab.click("text=Keep theirs")
        expect(bob.tab.locator("#saved")).to_have_text("Saved")
        both = [(0, 10, PHASES[0], "Ann"), (10, 15, PHASES[1], "Bob")]
        assert saved(server, fresh, "who") == both
        expect(ann.tab.locator("#labels .c1:not(.guess)")).to_be_visible()

        ann.tab.context.set_offline(True)
        label(bob, 19, "3")
        bob.settle()
        label(ann, 19, "4")
        expect(ann.tab.locator("#saved")).to_have_text("Not saved")
        ann.tab.context.set_offline(False)
        ann.tab.click("text=Use mine")
        expect(ann.tab.locator("#saved")).to_have_text("Saved")
    assert saved(server, fresh, "who") == [*both, (19, 29, PHASES[3], "Ann")]
    replaced = max((server.root / "data/labels/.history" / fresh).iterdir())
    assert (19, PHASES[2], "Bob") in rows(replaced, "start", "phase", "who")


def test_gestures_change_only_what_they_say(ann):
    """Random gestures: each can be undone, and a start lies exactly where it was put."""
    ann.tab.route(
        "**/gestures.js", lambda r: r.fulfill(path=Path(__file__).with_name("gestures.js"))
    )
    assert ann.tab.evaluate("import('./gestures.js').then((module) => module.faults())") == []


def test_a_failed_save_is_shown_and_outlasts_a_reload_and_a_crash(server, fresh, ann):
    tab = ann.open(fresh).tab
    ann.press("1")
    (history := server.root / "data/labels/.history").mkdir(exist_ok=True)
    (history / fresh).touch()  # Where the earlier version must be kept
    ann.go(10)
    ann.press("2")
    expect(tab.locator("#unsaved")).to_contain_text("1 edit not saved")
    tab.reload()
    expect(tab.locator("#unsaved")).to_contain_text("File exists")
    expect(tab.locator("#labels .c1:not(.guess)")).to_be_visible()
    assert saved(server, fresh) == [(0, 1, PHASES[0])]

    server.process.kill()
    server.process.communicate()
    (history / fresh).unlink()
    ann.go(20)
    ann.press("3")
    expect(tab.locator("#unsaved")).to_contain_text("2 edits not saved. The editor does not answer")
    tab.close()
    server.start(fresh, "--port", server.port)
    again = Annotator(tab.context.new_page())
    again.tab.goto(server.address)
    expect(again.tab.locator("#title")).to_have_text(fresh)
    expect(again.tab.locator("#saved")).to_have_text("Saved")
    ends = {phase: end for _, end, phase in saved(server, fresh)}
    assert ends == {PHASES[0]: 10, PHASES[1]: 20, PHASES[2]: 21}
