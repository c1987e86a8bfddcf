"""How quickly the editor answers in Chromium, on a six-hour recording among 1,000 videos.

    python benchmarks/editor.py [WORKSPACE]

Any finished workspace will do, by default the one that `make demo` leaves in demo/. It lends its
teacher, and a video's features and labels, which are stretched to six hours. The recording loops
the real clips, at 480p with a keyframe every 10 s. The other videos are tiny. All this is built
once for a teacher, and kept.
"""

import filecmp
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

import torch
from annotator import Server, annotating
from footage import FFMPEG, KEPT, clips, footage
from playwright.sync_api import sync_playwright
from timed_videos import write_video
from timing import verdict

from surgphase.archive.identity import content_id
from surgphase.archive.inventory import inspect_data
from surgphase.archive.operations import Entry
from surgphase.cache.features import feature_path, features_in, read_features, write_features
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.editor.footage import copy_path, write_timed_copy
from surgphase.models.backbone.cnn import CNN
from surgphase.pipeline.manifests import LABELLED
from surgphase.review.handout import RATE

ROOT, LONG, COPY = KEPT / "editor", "six hours", Path("copy.mp4")
VIDEOS, HOURS, TRIES = 1000, 6, 15
TARGET_MILLISECONDS = 200

# Milliseconds from a key or a click to the frame after each element has the attribute as wanted.
WATCH = """(wanted) => { window.timed = new Promise((resolve) => {
    const begin = (event) => resolve(Promise.all(wanted.map(([selector, name, value]) =>
        new Promise((done) => {
            const element = document.querySelector(selector);
            const observer = new MutationObserver(() => {
                if (value && element.getAttribute(name) !== value) return;
                observer.disconnect();
                requestAnimationFrame(() => done(performance.now() - event.timeStamp));
            });
            observer.observe(element, {attributeFilter: [name]});
        }))));
    for (const kind of ['keydown', 'pointerdown'])
        addEventListener(kind, begin, {capture: true, once: true});
}); }"""
PICTURES = [["#picture canvas", "data-time"], ["#picture canvas", "aria-busy", "false"]]
REDRAWN = [["#labels", "aria-busy", "false"]]
PLAY = """async () => {
    let pictures = 0;
    new MutationObserver(() => pictures++).observe(
        document.querySelector('#picture canvas'), {attributeFilter: ['data-time']});
    await new Promise((done) => setTimeout(done, 3000));
    return pictures / 3;
}"""


def build(demo):
    """In the current folder."""
    shutil.copytree(demo, ".", dirs_exist_ok=True)
    params, runs = read_params(), LABELLED.read()
    model = next(run for run in reversed(runs) if not run.entry.operation.timeline)
    (workspace.VIDEOS / f"{LONG}.mp4").symlink_to(footage(480, 10, 60 * HOURS))
    (workspace.VIDEOS / "loop.mp4").symlink_to(footage(480, 10, 1 / 3))
    rate = Fraction(2, round(model.entry.operation.duration))
    for number in range(VIDEOS - len(runs) - 2):
        write_video(workspace.VIDEOS / f"case{number:04}.mp4", 2, rate=rate, first=number)
    videos = {video.name: video for video in inspect_data(params).videos}
    for name in videos.keys() - {run.entry.name for run in runs}:
        parts, duration = videos[name].recording.parts, videos[name].facts.duration
        operation = replace(model.entry.operation, id=content_id(parts), duration=duration)
        runs.append(replace(model, entry=Entry(name, parts, operation)))
    LABELLED.write(runs)

    features = read_features(features_in(workspace.FEATURES, model.entry.name))
    rows = torch.arange(count := round(3600 * HOURS * params.video.fps)) * len(features) // count
    torch.manual_seed(0)
    stretched = features[rows] + 0.1 * features.std(0) * torch.randn(count, features.shape[1])
    long = next(run.entry.operation for run in runs if run.entry.name == LONG)
    cached = feature_path(CNN.read(workspace.CNN), long)
    for path in (cached, features_in(workspace.FEATURES, LONG)):
        write_features(path, stretched, params.video.fps)
    write_timed_copy(videos["loop"], params.video, Path("loop.mp4"))
    looped = ["-stream_loop", "-1", "-i", "loop.mp4", "-c", "copy", "-t", str(3600 * HOURS)]
    subprocess.run([*FFMPEG, *looped, "looped.mp4"], check=True)
    # A real copy has frames at the samples' times, and looping has let them drift.
    retimed = ["-i", "looped.mp4", "-c", "copy", "-bsf:v", f"setts=ts=N/{RATE}/TB"]
    subprocess.run([*FFMPEG, *retimed, COPY], check=True)
    Path("looped.mp4").unlink()


def spread(times):
    return f"{statistics.median(times):.0f} ms, at worst {max(times):.0f}"


def timed(tab, wanted, act):
    tab.evaluate(WATCH, wanted)
    act()
    return tab.evaluate("window.timed")


def work(person, source):
    """Leap and say a phase, again and again. Returns the times of the redraws and of the seeks."""
    tab, choice, seeks, redraws = person.tab, random.Random(source), [], []
    person.shown_time()
    person.settle()
    strip = tab.locator("#film").bounding_box()
    for _ in range(TRIES):
        share = choice.random()
        x, y = strip["x"] + share * strip["width"], strip["y"] + 20
        seeks.append(timed(tab, PICTURES, lambda x=x, y=y: tab.mouse.click(x, y)))
        key = str(min(7, max(1, round(7 * share + choice.random()))))
        redraws += timed(tab, REDRAWN, lambda key=key: tab.keyboard.press(key))
        person.settle()
    person.press("Home", "l", "l", "Space")
    rate = tab.evaluate(PLAY)
    person.press("Space")
    first, exact = map(spread, zip(*seeks, strict=True))
    print(f"Seeking {source}: a picture in {first}; the very frame in {exact}")
    print(f"Playing at 16x {source}: {rate:.0f} pictures a second", flush=True)
    return redraws, [first for first, _ in seeks]


def strips(person):
    """Skip through the walk's first questions."""
    tab, times = person.tab, []
    for button in ["[data-command=walk]", *["#answers > :last-child"] * 4]:
        start = time.perf_counter()
        tab.click(button)
        tab.wait_for_selector("#stills > :last-child canvas[data-time]")
        times.append(1000 * (time.perf_counter() - start))
        tab.wait_for_selector("#walk[aria-busy=false]")
    print(f"All the pictures of a question: {spread(times)}")
    person.press("Escape")


def since(start):
    return f"{time.perf_counter() - start:.2f} s"


def measure(browser):
    video = next(each for each in inspect_data(read_params()).videos if each.name == LONG)
    (copy := copy_path(video)).parent.mkdir(exist_ok=True)
    copy.unlink(missing_ok=True)
    os.link(COPY, copy)
    (workspace.ANNOTATIONS / f"{LONG}.review.csv").unlink(missing_ok=True)

    start = time.perf_counter()
    server = Server(ROOT)
    print(f"Starting with {VIDEOS} videos: {since(start)}")
    try:
        with annotating(browser, server.address, viewport={"width": 1366, "height": 768}) as person:
            tab = person.tab
            tab.wait_for_selector(".row")
            start = time.perf_counter()
            tab.reload()
            tab.wait_for_selector(".row")
            print(f"The list of {VIDEOS} videos: {since(start)}")
            tab.fill("#search", LONG)
            start = time.perf_counter()
            person.open(LONG)
            print(f"Opening {HOURS} hours, until the guesses show: {since(start)}")
            tab.wait_for_timeout(3000)  # For the filmstrip
            redraws, seeks = work(person, "with the copy")
            strips(person)
            copy.unlink()
            tab.reload()
            redraws += work(person, "while the copy is made")[0]
    finally:
        server.stop()
    target, measured = f"{TARGET_MILLISECONDS} ms", {"Redrawing": redraws, "Seeking": seeks}
    met = [
        verdict(f"{what}: {spread(times)}", statistics.median(times) <= TARGET_MILLISECONDS, target)
        for what, times in measured.items()
    ]
    return all(met)


def main():
    demo = Path(*sys.argv[1:] or ["demo"]).resolve()
    if not clips() or not (teacher := demo / workspace.TEACHER).exists():
        return print("Skipped: it needs SURGPHASE_REAL_DATA, and the workspace of `make demo`.")
    if not (ROOT / COPY).exists() or not filecmp.cmp(teacher, ROOT / workspace.TEACHER):
        shutil.rmtree(ROOT, ignore_errors=True)
        ROOT.mkdir(parents=True)
        with chdir(ROOT):
            build(demo)
    with chdir(ROOT), sync_playwright() as playwright:
        sys.exit(not measure(playwright.chromium.launch(executable_path=shutil.which("chromium"))))


if __name__ == "__main__":
    main()
