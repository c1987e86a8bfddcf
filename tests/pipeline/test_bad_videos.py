"""Videos that crash or hang the decoder, or that change while they are read."""

import re
import shutil
import time
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest
from sabotage import add_video, environment
from workspaces import ENVIRONMENT, repro

from surgphase.archive import copies, identity, inventory
from surgphase.archive import inventory as inventory_module
from surgphase.archive.inventory import take_inventory
from surgphase.archive.operations import Entry, Operation
from surgphase.cache import pictures, store
from surgphase.cache.pictures import decode_all
from surgphase.config.params import make_params
from surgphase.core.timeline import Segment, Timeline
from surgphase.errors import Problem
from surgphase.pipeline.manifests import UNDECODABLE
from surgphase.pipeline.retries import retries
from surgphase.video.decode import child
from surgphase.video.faults import DecoderFault
from surgphase.video.recording import VideoError

PARAMS = make_params(video={"size": 32})


@pytest.fixture
def videos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/labels").mkdir(parents=True)
    return {name: add_video(".", name, seed, 20) for seed, name in enumerate("abc")}


def scan():
    found, ids = take_inventory(PARAMS)
    return [
        Entry(v.name, v.recording.parts, Operation(ids[v.name], v.facts.duration, v.split, None))
        for v in found.videos
    ]


def decode(entries):
    """As the `frames` stage does. Returns the problems."""
    results = zip(entries, decode_all(entries, PARAMS.video, PARAMS.cluster), strict=True)
    failed = [(entry, result) for entry, result in results if isinstance(result, Problem)]
    UNDECODABLE.write(failed)
    return [str(problem) for _, problem in failed]


def before_first_call(monkeypatch, module, name, action):
    original, actions = getattr(module, name), [action]

    def wrapped(*arguments):
        for each in actions[:]:
            actions.clear()
            each()
        return original(*arguments)

    monkeypatch.setattr(module, name, wrapped)


def test_a_video_that_crashes_or_hangs_the_probe_is_set_aside(videos, monkeypatch):
    monkeypatch.setattr(child, "_idle", [])
    for name, value in environment(crash_on=r"a\.mp4", hang_on=r"b\.mp4").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(inventory_module, "READERS", 1)
    found, ids = take_inventory(make_params(video={"stall_seconds": 6}))
    child._stop_idle()
    assert list(ids) == ["c"]
    assert [str(each).partition(" the decoder")[0] for each in found.problems] == [
        "data/videos/a.mp4: crashed",
        "data/videos/b.mp4: stalled",
    ]


@pytest.mark.parametrize("step", ["probing", "decoding"])
def test_a_fault_in_the_software_stops_the_run_and_is_not_remembered(videos, monkeypatch, step):
    run = scan if step == "probing" else partial(decode, scan())
    with monkeypatch.context() as patch:
        patch.setattr(child, "_idle", [])
        for name, value in environment(raise_on=r"b\.mp4").items():
            patch.setenv(name, value)
        with pytest.raises(DecoderFault, match="TypeError"):
            run()
        child._stop_idle()
    assert list(identity.MEMOS.glob("*.failed")) == []
    assert len(entries := scan()) == 3 and decode(entries) == []


@pytest.mark.parametrize("change", ["surgphase", "av", "unrecorded"])
def test_other_software_tries_a_failed_video_at_once(videos, monkeypatch, request, change):
    entries = scan()[:1]

    def fail(recording, *_, **__):
        raise VideoError(recording.parts[0], "failed")

    with monkeypatch.context() as patch:
        patch.setattr(pictures, "sample_in_child", fail)
        decode(entries)
    assert decode(entries) == ["data/videos/a.mp4: failed"]
    watched = retries(entries, PARAMS.video)

    identity.software.cache_clear()
    request.addfinalizer(identity.software.cache_clear)
    if change == "surgphase":
        monkeypatch.setattr(identity, "library_hash", lambda: "newer")
    elif change == "av":
        monkeypatch.setattr(identity, "version", lambda n: "newer" if n == "av" else version(n))
    else:
        [failure] = identity.MEMOS.glob("*.failed")
        failure.write_text(re.sub(r', "software": "\w+"', "", failure.read_text()))
    assert retries(entries, PARAMS.video) != watched  # What DVC goes by.
    assert decode(entries) == []


@pytest.mark.parametrize(
    ("module", "step"),
    [
        (inventory_module, "_probe_all"),
        (copies, "size_of"),
        (copies, "_glance"),
        (identity, "_hash"),
    ],
)
def test_a_video_may_be_moved_at_any_step_of_the_scan(videos, monkeypatch, module, step):
    shutil.copy(videos["b"], "data/videos/b copy.mp4")
    monkeypatch.setattr(identity, "READERS", 1)
    before_first_call(monkeypatch, module, step, lambda: videos["b"].rename("data/videos/d.mp4"))
    found, ids = take_inventory(PARAMS)
    assert list(ids) == ["a", "c", "d"]
    assert [each.file for each in found.problems] == ["data/videos/b copy.mp4"]


def test_a_copy_that_is_finished_during_the_scan_does_not_cross_a_split(videos, monkeypatch):
    Path("data/videos.csv").write_text("video,split\na,test")
    before_first_call(
        monkeypatch, inventory, "part_ids", lambda: shutil.copy(videos["a"], videos["b"])
    )
    assert list(take_inventory(PARAMS)[1]) == ["a", "c"]


def test_a_video_that_changes_after_the_scan_leaves_no_pictures_under_its_old_id(videos):
    entries = scan()
    add_video(".", "a", 7, 20)
    videos["b"].unlink()
    changed, gone = decode(entries)
    assert "a.mp4: changed while" in changed and "b.mp4: cannot be read" in gone
    assert [path.parent.name for path in store.VIDEOS.glob("*/*")] == [entries[2].operation.id]
    assert decode(scan()) == []


@pytest.mark.parametrize(
    ("passing", "tried"),
    [(True, "yes yes yes no yes no yes no"), (False, "yes no no no no no yes no")],
)
def test_a_failure_is_tried_again_when_it_may_have_passed(videos, monkeypatch, passing, tried):
    entries, calls, now = scan()[:1], [], time.time()

    def fail(recording, settings):
        calls.append(recording)
        raise VideoError(recording.parts[0], "failed", passing)

    with monkeypatch.context() as patch:
        patch.setattr(pictures, "sample_in_child", fail)
        last = None
        for minutes, expected in zip([0, 0, 0, 0, 11, 12, 1300, 1301], tried.split(), strict=True):
            patch.setattr(time, "time", lambda minutes=minutes: now + 60 * minutes)
            watched = retries(entries, PARAMS.video)
            assert (watched != last) == (expected == "yes")  # What DVC goes by.
            calls.clear()
            assert decode(entries) == ["data/videos/a.mp4: failed"]
            assert len(calls) == (expected == "yes")
            last = watched
    videos["a"].chmod(0o640)
    assert retries(entries, PARAMS.video) != last
    assert decode(entries) == []


def test_dvc_tries_a_crashed_video_again_though_nothing_has_changed(workspace_copy, monkeypatch):
    add_video(workspace_copy, "new", 1)
    repro(workspace_copy, "scan")
    with monkeypatch.context() as patch:
        for name, value in environment(crash_on=r"new\.mp4").items():
            patch.setitem(ENVIRONMENT, name, value)
        assert repro(workspace_copy, "frames") == ["frames"]
    assert "new.mp4,crashed the decoder" in (workspace_copy / "outputs/problems.csv").read_text()
    assert repro(workspace_copy, "frames") == ["frames"]
    assert "new.mp4" not in (workspace_copy / "outputs/problems.csv").read_text()


@pytest.mark.parametrize(
    ("error", "share", "usable"),
    [(30, 1, False), (-8, 1, False), (30, 0.1, True), (30, 0, True), (1, 1, True)],
)
def test_an_annotation_must_also_suit_the_decoded_duration(videos, error, share, usable):
    entry = scan()[0]
    probed = entry.operation.duration + error
    timeline = Timeline((Segment(0, share * probed, PARAMS.phases[0]),)) if share else None
    operation = replace(entry.operation, duration=probed, timeline=timeline)
    problems = decode([replace(entry, operation=operation)])
    assert ["may be shifted" in each for each in problems] == ([] if usable else [True])
