import os
import random
from pathlib import Path

import pytest

from flows import arrivals
from surgphase.admin.synthetic import write_archive
from surgphase.archive import availability
from surgphase.archive.inventory import inspect_data
from surgphase.config.params import make_params
from surgphase.errors import Problem, UserError

SETTLE = 100
SETTINGS = make_params(intake={"settle_seconds": SETTLE, "poll_seconds": 10}).intake
VIDEOS = Path("data/videos")


class Clock:
    """Stands for the `time` module. `meanwhile` is what happens during a sleep."""

    now = 1000.0

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += seconds
        self.meanwhile()

    def meanwhile(self):
        pass


@pytest.fixture
def clock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    VIDEOS.mkdir(parents=True)
    monkeypatch.setattr(arrivals, "time", Clock())
    return arrivals.time


def grow(path):
    """As a copying tool does, it sets the file's time back."""
    with path.open("ab") as file:
        file.write(b"\0")
    os.utime(path, (0, 0))


@pytest.mark.parametrize("seed", range(5))
def test_a_file_is_settled_once_it_has_been_seen_unchanged_for_long_enough(clock, seed):
    chance, changed = random.Random(seed), {}
    for _ in range(60):
        clock.sleep(chance.choice([1, 40, 60]))
        path = VIDEOS / f"{chance.randrange(4)}.mp4"
        grow(path)
        changed[str(path)] = clock.now
        found = arrivals.look(SETTLE)
        assert found.growing == {name for name, at in changed.items() if clock.now - at < SETTLE}
        assert found.settled.keys() == changed.keys() - found.growing


def test_a_folder_of_frames_grows_by_files(clock):
    (VIDEOS / "case").mkdir()
    for number in range(4):
        grow(VIDEOS / f"case/{number}.png")
        assert not arrivals.news(SETTLE)
        clock.sleep(SETTLE)
    assert arrivals.news(SETTLE)


def test_there_is_news_until_it_is_labelled_and_again_when_a_video_goes(clock):
    assert not arrivals.news(SETTLE)
    grow(VIDEOS / "a.mp4")
    arrivals.admit(SETTINGS, print)
    assert arrivals.news(SETTLE)
    arrivals.mark_labelled()
    grow(VIDEOS / "notes.txt")
    clock.sleep(SETTLE)
    assert not arrivals.news(SETTLE)
    grow(VIDEOS / "a.mp4")
    assert not arrivals.news(SETTLE)
    (VIDEOS / "a.mp4").unlink()
    assert arrivals.news(SETTLE)


def test_a_share_that_is_not_mounted_is_an_error(clock):
    (VIDEOS / "share").symlink_to("nowhere")
    with pytest.raises(UserError, match="Mount the share"):
        arrivals.news(SETTLE)


def test_the_scan_sets_aside_only_what_has_not_settled(clock, monkeypatch):
    params = make_params()
    write_archive(Path(), params.phases, train=2, test=1, unlabelled=2, seconds=20, height=48)
    paths = sorted(VIDEOS.iterdir())
    kept, annotated, held_out, renamed, late = paths
    late.rename("late")
    arrivals.look(SETTLE)
    clock.sleep(SETTLE)
    renamed.rename(renamed.with_stem("renamed"))
    clock.meanwhile = lambda: [grow(annotated), grow(held_out)]

    for name, value in arrivals.admit(SETTINGS, print).items():
        monkeypatch.setenv(name, value)
    Path("late").rename(late)
    found = inspect_data(params)

    assert [video.name for video in found.videos] == ["renamed", kept.stem]
    assert found.blocking == []
    waiting = {
        Problem(path.as_posix(), availability.GROWING) for path in (annotated, held_out, late)
    }
    assert waiting <= set(found.problems)
