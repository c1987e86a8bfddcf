"""Tight clips, contact sheets and the reel."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from redacting import enter_workspace, frames, is_sharp, number, run_finding, write_numbered
from timed_videos import picture, write_video

from surgphase.archive.operations import Entry, Operation
from surgphase.clips.cutting import Choices, Skipped, cut, stretches
from surgphase.config.params import read_params
from surgphase.core.timeline import Segment, Stretch, Timeline
from surgphase.pipeline.manifests import Case, Labelled


@pytest.fixture
def clips(tmp_path, monkeypatch):
    enter_workspace(tmp_path, monkeypatch)
    return lambda **choices: list(cut(read_params(), [], Path("clips"), Choices(**choices)))


@pytest.mark.parametrize("seed", range(20))
def test_a_clip_holds_its_labels_and_half_as_much_again_of_what_may_belong(seed):
    edges = np.sort(np.random.default_rng(seed).choice(range(10, 990, 10), 6, False)).tolist()
    own = [Segment(a, b, "A") for a, b in (edges[1:3], edges[3:5])]
    likely = (Segment(edges[0], edges[5], "A"), Segment(995, 999, "A"))
    entry = Entry("", (), Operation("", 1000, "train", None))
    video = Labelled(entry, Timeline(tuple(own)), [], "", likely=likely)
    tight, wide = (
        {t for a, b in stretches(video, Case(0, 1000, ()), "A", each) for t in range(a, b)}
        for each in (False, True)
    )
    labelled = {t for each in own for t in range(each.start, each.end)}
    assert labelled < tight < wide and 995 in wide - tight
    most = 1.5 * len(labelled)
    assert min(most - 4, edges[5] - edges[0]) <= len(tight) <= most


def test_a_clip_neither_opens_nor_ends_on_a_blur(clips):
    write_numbered("op", 150, {0, 75, 149}, rate=5)
    run_finding()
    shown = frames(clips()[0].path)
    assert is_sharp(shown[0]) and is_sharp(shown[-1]) and not all(map(is_sharp, shown))
    assert (number(shown[0]), number(shown[-1])) == (15, 133)
    run_finding(Stretch(0, 30))
    assert clips() == [Skipped("op", "all of 0:00 to 0:30 would be blurred.")]
    assert not list(Path("clips").iterdir())


def test_the_sheet_shows_a_single_odd_frame_and_none_that_is_hidden(clips):
    def draw(index):
        odd = {433: (0, 255, 0), 700: (0, 0, 255)}.get(index)
        return np.full((48, 80, 3), odd or (200, 80, 100 + index // 50), np.uint8)

    write_video(Path("data/videos/op.mp4"), 1000, draw=draw)
    run_finding()
    sheet = np.array(Image.open(clips(preview=True)[0].sheet), int)
    green, blue = ((np.abs(sheet - c).max(2) < 30).sum() for c in ([0, 255, 0], [0, 0, 255]))
    assert green > 70 * 40 and blue == 0 and not list(Path("clips").glob("*.mp4"))


def test_a_reel_has_a_chapter_for_each_operation_whatever_its_rate_and_shape(clips):
    write_numbered("a", 100, rate=10)
    write_video(Path("data/videos/b.mp4"), 50, rate=5, draw=lambda n: picture(n, 40, 48))
    run_finding(guesses=[(0, 4, "Open"), (4, None, "Close")])
    made = clips(phase="Open", reel=True)
    assert [each.name for each in Path("clips").glob("*.mp4")] == ["reel-Open.mp4"]
    with av.open(made[0].path) as reel:
        titles = [each["metadata"]["title"] for each in reel.chapters()]
    assert [f"reel-Open.{each}.jpg" for each in titles] == [each.sheet.name for each in made]
    shown = np.split(np.array(frames(made[0].path)), 2)
    a, b = shown if made[0].video == "a" else shown[::-1]
    assert list(map(number, a)) == list(range(50))
    assert [number(each[:, 20:60]) for each in b] == [n // 2 for n in range(50)]
    assert b[:, :, :16].max() < 20
    Path("data/videos/b.mp4").unlink()
    (left,) = clips(phase="Open", reel=True)
    assert {*Path("clips").iterdir()} == {left.path, left.sheet}
