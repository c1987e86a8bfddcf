"""The page in Chromium."""

import re
from dataclasses import replace

import pytest
from reporting import HOSTILE, findings, labelled, large_archive, timeline

from surgphase.config.params import make_params
from surgphase.core.timeline import Stretch, Timeline
from surgphase.errors import Problem
from surgphase.pipeline.manifests import Case, Doubt
from surgphase.report.page import page

PHASES = ["Open", "Cut", "Close"]
TRUTH = timeline((60, "Open"), (200, "Cut"), (240, "Close"))


def guess(*segments):
    return timeline(*segments, source="teacher")


@pytest.fixture
def tab(visit):
    doubt = Doubt(3000, 3300, 0.4, "it may be Close")
    rest = guess((10, "Open"), (300, "Cut", 0.7)).segments[1:]
    videos = [
        labelled("case10", guess((600, "Open", 0.9), (4200, "Cut", 0.9)), doubts=[doubt]),
        labelled("case2", guess((50, "Open", 0.5), (100, "Close", 0.5))),
        labelled("case1", TRUTH),
        labelled("held", TRUTH, "test"),
        labelled("bars", guess((900, "Cut", 0.99)), unfamiliar="its picture never changes"),
        labelled(
            "half",
            Timeline((*timeline((10, "Open"), source="reviewed").segments, *rest)),
        ),
    ]
    ends = {"teacher": 84, "student": 108, "arst": 132}
    predicted = {
        model: {"held": guess((end, "Open", 0.8), (200, "Cut", 0.8), (240, "Close", 0.8))}
        for model, end in ends.items()
    }
    return visit(findings(videos, PHASES, predicted))


def names(tab):
    return tab.locator(".video h3").all_text_contents()


def row(tab, name):
    return tab.locator(".video", has=tab.get_by_role("heading", name=name, exact=True))


def test_the_pipelines_own_report(visit, finished):
    tab = visit(finished / "outputs/report.html")
    assert names(tab) == [f"synthetic0{number}" for number in range(1, 5)]
    assert row(tab, "synthetic03").locator(".ribbon").count() == 3
    assert tab.locator("#learning figcaption").all_text_contents() == [
        "Teacher",
        "Student",
        "Student without the teacher",
    ]
    assert not tab.locator("img, video, canvas, image").count()


def test_sorting_and_filtering(tab):
    for choice, expected in {
        "longest": "case10 bars half case1 held case2",
        "shortest": "case2 case1 held half bars case10",
        "review": "case10 half case2 bars case1 held",
        "name": "bars case1 case2 case10 half held",
    }.items():
        tab.get_by_label("Sort by").select_option(choice)
        assert names(tab) == expected.split()
    for choice, expected in {
        "teacher": "bars case2 case10 half",
        "annotated": "case1 half held",
        "heldOut": "held",
        "unfamiliar": "bars",
        "all": "bars case1 case2 case10 half held",
    }.items():
        tab.select_option("[name=show]", choice)
        assert names(tab) == expected.split()
    tab.fill("[name=search]", " CASE")
    tab.press("[name=search]", "Enter")
    assert names(tab) == ["case1", "case2", "case10"]
    tab.select_option("[name=phase]", label="Without Close")
    assert (names(tab), tab.text_content("#shown")) == (["case10"], "1 of 6")
    tab.select_option("[name=phase]", label="With Close")
    assert names(tab) == ["case1", "case2"]
    tab.fill("[name=search]", "Case1.mp4")
    assert names(tab) == ["case1"]
    tab.get_by_role("link", name="longest first").first.click()
    assert names(tab) == ["case10", "case1", "held", "case2", "half"]
    assert "Open: 10:00" in row(tab, "case10").text_content()
    tab.select_option("[name=phase]", label="With Cut")
    tab.select_option("[name=sort]", label="Shortest Cut")
    assert names(tab) == ["case1", "held", "half", "case10", "bars"]
    assert "15:00 (unfamiliar, so not counted)" in row(tab, "bars").text_content()


def test_gaps_outside_views_and_several_operations(visit):
    cases = Case(20, 40, ("several_operations",)), Case(60, 100, ("ends_early",))
    labels = guess((20, None), (40, "Open"), (60, None), (100, "Cut"))
    videos = [
        labelled("two", labels, cases=cases, outside=(Stretch(45, 55),)),
        labelled("none", guess(), duration=50),
    ]
    tab = visit(findings(videos, PHASES))
    tab.set_viewport_size({"width": 1280, "height": 3000})
    tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    ribbon = row(tab, "two").locator(".ribbon")
    places = "all => all.map(each => [each.style.left, each.style.width])"
    found = ribbon.locator(".segment, .outside").evaluate_all(places)
    assert found == [["20%", "20%"], ["60%", "40%"], ["45%", "10%"]]
    ribbon.hover()
    assert tab.locator("#tip p").all_text_contents() == [
        "No operation · at 0:50",
        "An outside view",
    ]
    assert row(tab, "two").locator(".operation").all_text_contents() == [
        "Operation 1 of 2, 0:20 to 0:40",
        "Ends earlyOperation 2 of 2, 1:00 to 1:40",
    ]
    row(tab, "none").get_by_role("button").focus()
    tab.keyboard.press("Tab")
    assert tab.text_content("#tip") == "No operation"
    tab.select_option("[name=show]", "flagged")
    assert names(tab) == ["two"]


def test_ribbons_are_to_scale_and_stacked(tab):
    tracks = row(tab, "held").locator(".track:has(.ribbon)")
    assert [each.locator("> span").all_text_contents() for each in tracks.all()] == [
        ["Annotation", ""],
        ["Teacher", "90% measured"],
        ["Student", "80% measured"],
        ["ARST (40 s delay)", "70% measured"],
    ]
    whole = tracks.first.locator(".ribbon").bounding_box()
    cut = tracks.first.locator(".segment", has_text="2").bounding_box()
    assert (cut["x"] - whole["x"]) / whole["width"] == pytest.approx(60 / 240, abs=0.002)
    assert cut["width"] / whole["width"] == pytest.approx(140 / 240, abs=0.002)
    bar = tracks.last.locator(".confidence > div").evaluate("bar => bar.style.clipPath")
    assert "0% 20%, 55% 20%" in bar  # Four fifths full, until 132 s of 240
    assert set(re.findall(r"ARST.{0,13}", tab.text_content("main"))) == {"ARST (40 s delay)"}
    assert "its picture never changes" in row(tab, "bars").text_content()
    assert "%" not in row(tab, "case10").text_content()
    assert row(tab, "held").locator(".axis span").all_text_contents()[1::4] == ["0:30", "2:30"]


def test_pointer_and_keyboard_give_the_times(tab):
    def tip():
        return tab.locator("#tip p").all_text_contents()

    ribbon = row(tab, "case10").locator(".ribbon")
    tab.set_viewport_size({"width": 1280, "height": 3000})  # Scrolling would hide the tip.
    tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    ribbon.hover(position={"x": 0.75 * ribbon.bounding_box()["width"], "y": 10})
    phase, times, confidence, doubt = tip()
    assert (phase, times) == ("2 Cut", "10:00 to 1:10:00, lasting 1:00:00")
    assert confidence.startswith("Confidence 0.90 · at 52:")
    assert doubt == "In doubt from 50:00 to 55:00: it may be Close"
    tab.mouse.move(0, 0)
    assert tip() == []

    row(tab, "half").get_by_role("button").focus()
    tab.keyboard.press("Tab")
    assert tip() == ["1 Open", "0:00 to 0:10, lasting 0:10", "Reviewed"]
    for key in ("ArrowRight", "ArrowRight"):
        tab.keyboard.press(key)
        assert tip()[:3] == ["2 Cut", "0:10 to 5:00, lasting 4:50", "Confidence 0.70"]
    tab.keyboard.press("Shift+Tab")
    tab.keyboard.press("Enter")
    cells = row(tab, "half").locator("tbody tr").last.locator("td").all_text_contents()
    assert cells == ["2 Cut", "0:10", "5:00", "4:50", "Confidence 0.70"]
    tab.keyboard.press("Enter")
    assert not tab.locator(".segments").count()


def test_names_stay_text(visit):
    labels = [(10 * number, phase) for number, phase in enumerate(HOSTILE, 1)]
    doubts = [Doubt(0, 5, 0.5, HOSTILE[0])]
    videos = [labelled(name, guess(*labels), doubts=doubts) for name in HOSTILE]
    videos += [
        labelled("<b>odd", guess(*labels), unfamiliar=HOSTILE[3]),
        labelled("<b>held", timeline(*labels), "test"),
    ]
    predicted = {"teacher": {"<b>held": guess(*labels)}}
    problems = [Problem(name, name) for name in HOSTILE]
    columns = {name: dict.fromkeys(HOSTILE, HOSTILE[i % 2]) for i, name in enumerate(HOSTILE)}
    tab = visit(findings(videos, HOSTILE, predicted, problems=problems, columns=columns))
    assert sorted(names(tab)) == sorted([*HOSTILE, "<b>odd", "<b>held"])
    for place in ("#legend", "#by-phase", ".matrix", "#spreads", "#groups h3", "#problems tbody"):
        assert tab.locator(f"{place} bdi").all_text_contents() == HOSTILE
    for link in tab.locator("[data-video]").all():
        link.click()
        assert names(tab) == [link.text_content()]
        assert tab.locator(".segments bdi").all_text_contents() == HOSTILE
    assert (tab.locator("script").count(), tab.locator("img").count()) == (2, 0)


def test_the_policy_would_stop_a_script_or_a_picture_that_slipped_in(browser, tmp_path):
    (report := tmp_path / "report.html").write_text(page(large_archive(6, PHASES, 0)), "utf-8")
    tab = browser.new_page(offline=True)
    tab.goto(report.as_uri())
    blocked = tab.evaluate(
        """new Promise(done => {
            const seen = [];
            addEventListener("securitypolicyviolation", (event) => {
                if (seen.push(event.effectiveDirective) === 2) done(seen.sort());
            });
            setTimeout(() => done(seen), 20000);
            const script = document.createElement("script");
            script.textContent = "window.ran = true";
            document.body.append(script, Object.assign(new Image(), {src: "picture.png"}));
        })"""
    )
    assert (blocked, tab.evaluate("window.ran")) == (["img-src", "script-src-elem"], None)


def test_paper_gets_what_the_filter_lets_through(visit):
    videos = [labelled(f"case{number}", TRUTH) for number in range(40)] + [labelled("x", TRUTH)]
    tab = visit(findings(videos, PHASES))
    tab.fill("[name=search]", "case")
    tab.evaluate(
        """addEventListener("beforeprint", () => {
            printed = [...document.querySelectorAll(".video h3, [open] dt")]
                .map((each) => each.textContent);
        })"""
    )
    assert tab.pdf().startswith(b"%PDF")
    printed = tab.evaluate("printed")
    assert {"case39", "backbone"} <= set(printed) and "x" not in printed
    assert len(names(tab)) == 30

    tab.emulate_media(media="print")
    assert "Name contains “case”" in tab.inner_text("#controls")
    # A page may break after any video. If none could, the legend would be left on its own.
    breaks = "all => all.map(each => getComputedStyle(each).breakAfter)"
    assert set(tab.locator(".video, .video *").evaluate_all(breaks)) == {"auto"}


def test_the_durations_fit_a_portrait_tablet(visit):
    phases = make_params().phases
    found = large_archive(12, phases, 0)
    grades = ["consultant", "resident"] * 6
    columns = {v.entry.name: {"grade": g} for v, g in zip(found.videos, grades, strict=True)}
    tab = visit(replace(found, columns=columns))
    tab.set_viewport_size({"width": 768, "height": 1024})
    spare = "all => all.map(each => each.scrollWidth - each.clientWidth)"
    assert tab.locator("#durations .wide").evaluate_all(spare) == [0, 0, 0]


def test_a_thousand_videos_with_many_phases(visit, tmp_path):
    phases = [f"A step with a long name, number {number}" for number in range(24)]
    tab = visit(large_archive(1000, phases, tested=10))
    assert (tmp_path / "report.html").stat().st_size < 10e6
    assert (len(names(tab)), tab.text_content("#shown")) == (30, "1,000 of 1,000")
    assert tab.evaluate("document.querySelectorAll('*').length") < 20_000
    tab.click("#more")
    assert len(names(tab)) == 60
    tab.fill("[name=search]", "case 999")
    assert names(tab) == ["theatre 5/case 999"]
    looks = "all => all.map(each => getComputedStyle(each).background)"
    assert len(set(tab.locator("#legend .swatch").evaluate_all(looks))) == 24
    tab.set_viewport_size({"width": 390, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
