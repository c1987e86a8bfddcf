"""Browsers against `surgphase annotate`. The tests share a server, and each has its own video."""

import csv
import json
import math
import re
import shutil
import subprocess
from bisect import bisect_left
from contextlib import chdir
from itertools import groupby

import numpy as np
import pytest
from annotator import Annotator, Server, annotating
from playwright.sync_api import expect
from timed_videos import write_video
from webdriver import driven, until

from surgphase.admin.synthetic import draw_timeline
from surgphase.archive.identity import content_id
from surgphase.config.params import make_params
from surgphase.pipeline.manifests import LABELLED

PHASES = make_params().phases
ODD = "<img src=x onerror=alert(1)> & #é"
# Once every picture is there: the kind of question, the phases that it names, and their times.
QUESTION = """(() => {
    const stills = [...document.querySelectorAll('#walk[aria-busy=false] #stills canvas')];
    const lit = (canvas) => canvas.getContext('2d').getImageData(320, 200, 1, 1).data[3];
    return stills.length && stills.every(lit) && [
        document.querySelector('#walk').dataset.kind,
        [...document.querySelectorAll('#walk select')].map((each) => each.value),
        stills.map((each) => Math.round(each.dataset.time))];
})()"""
expect.set_options(timeout=60_000)


def rows(path, *columns):
    table = csv.DictReader(path.read_text().splitlines()) if path.exists() else []
    return [tuple(float(r[c]) if c in ("start", "end") else r[c] for c in columns) for r in table]


def saved(server, name, *columns):
    return rows(server.root / f"data/labels/{name}.review.csv", "start", "end", "phase", *columns)


@pytest.fixture(scope="module")
def server(finished, tmp_path_factory):
    """synthetic03 is a test video with no annotation, and synthetic04 has the teacher's labels.

    The latter is made a recording of 25 frames a second, under its old features.
    """
    root = shutil.copytree(finished, tmp_path_factory.mktemp("editor") / "workspace", symlinks=True)
    (root / "data/labels/synthetic03.csv").unlink()
    path, film = root / "data/videos/synthetic04.mp4", root / "film.mp4"
    subprocess.run(["ffmpeg", "-v", "error", "-i", path, "-r", "25", film], check=True)
    film.replace(path)
    with chdir(root):
        old = next(each for each in LABELLED.read() if each.entry.name == path.stem)
        text = LABELLED.path.read_text().replace(old.entry.operation.id, content_id([path]))
        LABELLED.path.write_text(text)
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


@pytest.mark.parametrize("name", ["chromium", "firefox", "webkit"])
def test_the_walk_leads_to_the_true_labels(browser, server, name, request):
    """Someone who knows the truth only taps what the walk offers."""
    truth = draw_timeline(PHASES, 90, 4, np.random.default_rng([0, 4])).segments
    review = server.root / "data/labels/synthetic04.review.csv"
    request.addfinalizer(lambda: review.unlink(missing_ok=True))
    starts = {each.phase: each.start for each in truth}
    with browser.new_page() if name == "chromium" else driven(name) as tab:
        tab.goto(server.address)
        until(tab, "!!document.querySelector('#naming[open]')")
        tab.evaluate("document.querySelector('#naming input').value = 'Ann'")
        tab.click("#naming button")
        card = "[...document.querySelectorAll('.card')].find((c) => c.innerText.includes('ic04'))"
        tab.click(f".card[href='{until(tab, card + '?.hash')}']")
        for _ in range(40):
            kind, phases, times = until(tab, QUESTION)
            if kind == "summary":
                break
            after = starts.get(phases[0], math.inf) if phases[1:] else math.inf
            if kind == "doubt":
                tab.click("#answers .primary")
            elif after <= times[-1]:
                tab.click(f"#stills > :nth-child({bisect_left(times, after) + 1})")
            else:
                tab.click(f"#answers > :nth-child({2 if after < math.inf else 3})")
        assert len(times) >= len(truth)
        tab.click("#answers .primary")
        until(tab, "question.innerText == 'All of it is labelled' && saved.innerText == 'Saved'")
        until(tab, QUESTION)
        tab.click("#answers .primary")
        until(tab, "document.querySelector('#title').innerText.includes('synthetic03')")
    found = saved(server, "synthetic04", "source", "who")
    said = [(phase, min(r[0] for r in found if r[2] == phase)) for phase in starts]
    assert said == list(starts.items()) and found[-1][1] == truth[-1].end
    assert [phase for phase, _ in groupby(row[2] for row in found)] == list(starts)
    assert {row[3:] for row in found} == {("reviewed", "Ann")}


def test_what_is_set_comes_out_exactly_so_after_an_update(server, ann):
    tab = ann.open("synthetic03").tab
    assert ann.ribbon() == []
    expect(tab.locator("#note")).to_contain_text("never shows a guess")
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
    ann.press("End", "c")
    marks = saved(server, "synthetic04")
    assert {(12, 13, PHASES[6]), (30, 31, PHASES[5]), (50, 60, "no operation")} < set(marks)

    tab.click("#update")
    tab.click("#update-cancel")
    expect(tab.locator("#update-title")).to_have_text("The update was stopped")
    tab.click("#update-again")
    expect(tab.locator("#updating progress")).to_be_visible()
    other = tab.context.new_page()
    other.goto(server.address)
    expect(other.locator("#update")).to_contain_text("Updating")
    other.close()
    expect(tab.locator("#update-title")).not_to_have_text("Updating the archive", timeout=900_000)
    expect(tab.locator("#updating")).to_contain_text("the model's labels changed", timeout=1000)
    expect(tab.locator("#left-out")).to_have_text("The archive is up to date.")
    tab.keyboard.press("Escape")
    tab.click("#home")
    with tab.expect_popup() as report:
        tab.click("text=Open the report")
    expect(report.value.locator(".ribbon").first).to_be_visible()  # Its script has run.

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

        tab.tap("[data-command=walk]")
        for label in ["0:00", "Later", "Back", "Does not happen", "Undo", "0:10"]:
            ann.answer(label)
        for _ in PHASES[2:]:
            ann.answer("Does not happen")
        ann.answer("Confirm the rest")
        assert {row[2:] for row in saved(server, fresh, "source")} == {
            (p, "manual") for p in PHASES[:2]
        }
        tab.tap("[data-command=leave]")
        touch([10], [13], [18])
        ann.settle()
        ends = {phase: end for _, end, phase in saved(server, fresh)}
        assert ends == {PHASES[0]: pytest.approx(18, abs=0.1), PHASES[1]: 30}
        touch([14, 16], [12, 18], [9, 21])
        assert tab.locator("#window").bounding_box()["width"] < box["width"] / 3
        assert tab.evaluate("document.documentElement.scrollWidth") == 820


def test_pictures_come_before_the_copy(server, fresh, ann):
    tab = ann.tab
    tab.route("**/copy", lambda route: route.abort())
    ann.open(fresh).go(17)
    assert ann.shown_time() == pytest.approx(17, abs=0.001)
    ann.press("l", "l", "Space")
    expect(tab.locator("[data-speed='16']")).to_have_attribute("aria-pressed", "true")
    expect(tab.locator("#clock")).to_have_text("0:29 / 0:30")
    assert ann.shown_time() == pytest.approx(29.8, abs=0.001)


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


def test_keys_mean_what_the_screen_says(server, fresh, ann):
    tab = ann.open(fresh).tab
    ann.press("1")
    ann.go(10)
    expect(tab.locator(f"[data-phase={PHASES[1]}] small")).to_have_text("0:01 to 0:11")
    ann.press("2", "ArrowRight", "ArrowRight")
    expect(tab.locator(f"[data-phase={PHASES[1]}] .replaces")).to_have_text("0:10 to 0:13")
    before = saved(server, fresh)

    # French, Swiss, Czech and German keyboards have the signs for zooming on their digits.
    for key, code, shift in [("-", 6, False), ("+", 1, True), ("+", 1, False), ("=", 0, True)]:
        event = {"key": key, "code": f"Digit{code}", "shiftKey": shift}
        tab.dispatch_event("body", "keydown", event)
    assert tab.locator("#window").bounding_box()["width"] < 500
    ann.press("ArrowDown", "Space", "Space")
    tab.focus("#update")
    ann.press("Space", "Space")
    ann.go(20)
    ann.press("i", "ArrowRight", "o", "n", "3", "Escape")
    expect(tab.locator("#selection")).to_be_hidden()
    expect(tab.locator("#update")).to_have_text("Update the archive")
    assert saved(server, fresh) == before

    # The help takes no key's release, and a closed list of phases takes no arrow.
    ann.press("Shift+Slash")
    tab.click("#help button")
    expect(tab.locator("#confirming")).to_have_text("Confirm this phase")
    ann.press("n")
    asked = tab.locator("#question select")
    asked.press("ArrowRight")
    expect(asked).to_have_value(PHASES[2])
    # Undo takes back the last answer, also if that was no edit.
    tab.click("#walk[aria-busy=false] >> text=Does not happen")
    expect(asked).to_have_value(PHASES[3])
    ann.press("Control+z")
    assert saved(server, fresh) == before
    expect(asked).to_have_value(PHASES[2])


def test_guesses_that_come_while_a_video_is_open_wait_until_they_are_asked_for(ann):
    def before_the_update(route):
        route.fulfill(json=route.fetch().json() | {"unguided": "There is no model yet."})

    tab, details = ann.tab, re.compile(r"/videos/\w+$")
    tab.route(details, before_the_update)
    ann.open("synthetic01")
    tab.unroute(details)
    expect(tab.locator("[data-command=guesses]")).to_be_visible()
    expect(tab.locator("#editor.guided")).to_have_count(0)
    tab.click("[data-command=guesses]")
    expect(tab.locator("#editor.guided #modes [aria-pressed=true]")).to_have_text("Starts here")


def test_undo_outlasts_a_reload_and_an_earlier_version_comes_back(server, fresh, ann):
    tab = ann.open(fresh).tab
    ann.press("i", "Shift+ArrowRight", "o", "1")
    anns = saved(server, fresh, "who", "when")
    tab.click("#who")
    tab.fill("#naming input", "Bob")
    tab.press("#naming input", "Enter")
    expect(tab.locator("#who")).to_have_text("Bob")
    ann.press("Home", "2")
    tab.reload()
    ann.settle()
    ann.press("Home")
    expect(tab.locator("#now")).to_contain_text("Set by Bob")
    ann.press("Control+z")
    assert saved(server, fresh, "who", "when") == anns
    tab.click("[data-command=versions]")
    tab.locator("#version-list li", has_text="Bob").locator("button").click()
    ann.settle()
    assert saved(server, fresh, "who") == [(0, 10, PHASES[1], "Bob")]


def test_a_refused_edit_holds_up_no_other(server, fresh, ann):
    tab = ann.open(fresh).tab
    tab.context.set_offline(True)
    for key in ("i", "Shift+ArrowRight", "o", "1", "i", "ArrowLeft", "i", "End", "o", "2"):
        tab.keyboard.press(key)
    expect(tab.locator("#unsaved")).to_contain_text("2 edits not saved")
    tab.route("**/edits", lambda route: route.fulfill(status=400, body="not now."), times=1)
    tab.context.set_offline(False)
    expect(tab.locator("#unsaved")).to_contain_text("1 edit not saved. Not now.")
    expect(tab.locator("#now")).to_contain_text(re.compile(r"Set by Ann, \w"))
    assert saved(server, fresh) == [(9, 30, PHASES[1])]
    tab.click("text=Try again")
    tab.click("text=Keep theirs")
    expect(tab.locator("#saved")).to_have_text("Saved")
    assert saved(server, fresh) == [(0, 9, PHASES[0]), (9, 30, PHASES[1])]


def test_a_failed_save_is_shown_and_outlasts_a_reload_and_a_crash(server, fresh, ann):
    tab = ann.open(fresh).tab
    ann.press("1")
    (history := server.root / "data/labels/.history").mkdir(exist_ok=True)
    (history / fresh).touch()  # Where the earlier version must be kept
    ann.go(10)
    ann.press("2")
    expect(tab.locator("#unsaved")).to_contain_text("1 edit not saved")
    tab.reload()
    expect(tab.locator("#unsaved")).to_contain_text("cannot be used: file exists.")
    expect(tab.locator("#labels .c1:not(.guess)")).to_be_visible()
    assert saved(server, fresh) == [(0, 1, PHASES[0])]

    server.process.kill()
    server.process.communicate()
    (history / fresh).unlink()
    ann.go(20)
    ann.press("3")
    expect(tab.locator("#unsaved")).to_contain_text("2 edits not saved. The editor does not answer")
    server.start(fresh, "--port", server.port)
    expect(tab.locator("#unsaved")).to_contain_text("This tab cannot send it")
    again = Annotator(tab.context.new_page())
    again.tab.goto(server.address)
    expect(tab.locator("#saved")).to_have_text("Saved")
    expect(again.tab.locator("#title")).to_have_text(fresh)
    expect(again.tab.locator("#saved")).to_have_text("Saved")
    ends = {phase: end for _, end, phase in saved(server, fresh)}
    assert ends == {PHASES[0]: 10, PHASES[1]: 20, PHASES[2]: 21}
