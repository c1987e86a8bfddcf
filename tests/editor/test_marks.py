import csv
import errno
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from reviewing import END, ODD, PHASES

from surgphase.archive.inventory import inspect_data
from surgphase.config.params import read_params
from surgphase.core.timeline import NO_OPERATION, Segment, Timeline
from surgphase.editor.marks import Change, Conflict, annotation, save
from surgphase.errors import UserError
from surgphase.review.storing import store

pytestmark = pytest.mark.usefixtures("untrained")
REVIEW, OWN = Path("data/labels/op.review.csv"), Path("data/labels/op.csv")


def op():
    found = inspect_data(read_params())
    assert found.blocking == []
    return found.videos[0]


def edit(video, start, end, phase, was="", who="Ann", source="manual"):
    save(video, read_params(), [Change(start, end, phase, source=source, was=was)], who)


def by_second(timeline):
    states = (timeline or Timeline()).states_at(np.arange(12) + 0.5, PHASES)
    return [[*PHASES, NO_OPERATION, ""][state] for state in states]


def rows(path=REVIEW):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_pipeline_reads_what_any_edits_leave():
    OWN.write_text(text := "start,end,phase\n0,3,Open\n5,8,Close\n")
    video, choice = op(), random.Random(0)
    original = by_second(video.timeline)
    expected = list(original)
    for step in range(60):
        start, end = sorted(choice.sample(range(13), 2))
        phase = choice.choice([*PHASES, NO_OPERATION, "", ""])
        new = {second: phase or original[second] for second in range(start, end)}
        changes = [Change(s, s + 1, each, was=expected[s]) for s, each in new.items()]
        save(video, read_params(), changes, "Ann")
        expected = [new.get(second, old) for second, old in enumerate(expected)]
        assert by_second(annotation(video, read_params())) == expected
        if step % 6 == 0:
            video = op()
            assert by_second(video.timeline) == expected
    assert OWN.read_text() == text


def test_each_row_keeps_who_and_when_through_later_edits_and_imports():
    edit(op(), 0, 4, "Open", who='=Dr "A", é')
    edit(op(), 4, 6, "Open", who="Bob", source="reviewed")
    imported = Timeline((Segment(8, 10, "Close", source="reviewed"),))
    store(op(), imported, [], read_params(), overwrite=False)
    assert [(row["end"], row["source"], row["who"]) for row in rows()] == [
        ("4.0", "manual", '\'=Dr "A", é'),
        ("6.0", "reviewed", "Bob"),
        ("10", "reviewed", ""),
    ]
    assert annotation(op(), read_params()).segments[0].who == '=Dr "A", é'
    assert (datetime.now(UTC) - datetime.fromisoformat(rows()[0]["when"])).total_seconds() < 600


def test_every_earlier_version_is_kept_and_an_emptied_review_goes():
    video, versions = op(), []
    for phase, was in [("Open", ""), (ODD, "Open"), ("", ODD)]:
        versions += [REVIEW.read_bytes()] if REVIEW.exists() else []
        edit(video, 0, 5, phase, was)
    kept = sorted(Path("data/labels/.history/op").iterdir())
    assert [path.read_bytes() for path in kept] == versions and len(versions) == 2
    assert not REVIEW.exists() and op().timeline is None


def test_an_edit_that_is_sent_twice_counts_once():
    edit(op(), 0, 5, "Open")
    text = REVIEW.read_text()
    edit(op(), 0, 5, "Open", who="Bob")
    assert REVIEW.read_text() == text and not Path("data/labels/.history/op").exists()


def test_nothing_replaces_what_its_author_has_not_seen():
    edit(video := op(), 4, 6, "Open")
    text = REVIEW.read_text()
    with pytest.raises(Conflict):
        save(video, read_params(), [Change(0, 2, ODD), Change(5, 9, "Close")], "Bob")
    assert REVIEW.read_text() == text


def test_writers_at_once_lose_nothing():
    video = op()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda s: edit(video, s, s + 1, PHASES[s % 3], who=f"p{s}"), range(12)))
    assert [row["who"] for row in rows()] == [f"p{second}" for second in range(12)]


def test_a_full_disk_leaves_the_last_version(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "")

    edit(video := op(), 0, 5, "Open")
    text = REVIEW.read_text()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="no room"):
        edit(video, 5, 9, "Close")
    assert REVIEW.read_text() == text


def test_a_mark_reaches_the_very_end():
    edit(op(), 0, 12.334, "Open")
    assert op().timeline == Timeline((Segment(0, op().facts.duration, "Open"),))
    assert op().facts.duration == pytest.approx(END)


@pytest.mark.parametrize(
    "changes",
    [
        [Change(0, 13, "Open")],
        [Change(-1, 2, "Open")],
        [Change(3, 3, "Open")],
        [Change(0, float("nan"), "Open")],
        [Change(0, 5, "Open"), Change(4, 6, "Close")],
        [Change(0, 5, "Lunch")],
        [Change(0, 5, "Open", source="teacher")],
    ],
)
def test_what_would_stop_the_next_run_is_refused(changes):
    with pytest.raises(UserError):
        save(op(), read_params(), changes, "Ann")
    assert not REVIEW.exists()
