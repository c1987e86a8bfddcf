import json
import shutil
from pathlib import Path

import pytest
from reviewing import FRAME_RATE, FRAMES, imported, new_task, pretend_run, submit, write_archive
from sabotage import contents
from timed_videos import write_video
from typer.testing import CliRunner

from surgphase.archive.inventory import inspect_data, take_inventory
from surgphase.archive.operations import FOUND
from surgphase.archive.safekeeping import SNAPSHOT, TIES, take_snapshot
from surgphase.cli.main import app
from surgphase.config.params import read_params
from surgphase.core.timeline import Timeline
from surgphase.errors import UserError
from surgphase.pipeline.manifests import LABELLED
from surgphase.review.storing import write_review

VIDEO, ANNOTATION = Path("data/videos/a.mp4"), Path("data/labels/a.csv")
ROWS = "start,end,phase\n0,4,Open\n4,12,Close\n"


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_archive(tmp_path, "ab")
    pretend_run()


def scan():
    return [str(each) for each in take_inventory(read_params())[0].blocking]


def record_over(path=VIDEO):
    write_video(path, FRAMES, rate=FRAME_RATE, first=77)


def confirm(name):
    return CliRunner().invoke(app, ["confirm", name], catch_exceptions=False)


def annotate():
    ANNOTATION.write_text(ROWS)
    assert scan() == []


def review():
    """No scan follows."""
    assert imported(submit(new_task("a"), whole=True)).file


def annotate_in_the_released_version():
    annotate()
    pretend_run()
    FOUND.write([each.entry for each in LABELLED.read()])
    shutil.rmtree(TIES)


@pytest.mark.parametrize("label", [annotate, review, annotate_in_the_released_version])
@pytest.mark.parametrize("replace", [record_over, lambda: shutil.copy("data/videos/b.mp4", VIDEO)])
def test_another_recording_inherits_nothing_until_that_is_confirmed(label, replace):
    label()
    replace()
    assert inspect_data(read_params()).blocking
    for _ in range(2):
        (problem,) = scan()
        assert problem.startswith("data/videos/a.mp4") and "surgphase confirm a`" in problem
    video = inspect_data(read_params()).videos[0]
    with pytest.raises(UserError, match="not the recording"):
        write_review(video, video.timeline, Timeline())
    assert confirm("a").exit_code == 0
    assert scan() == []


def test_the_first_recording_may_come_back_or_the_annotation_go():
    annotate()
    first = VIDEO.read_bytes()
    record_over()
    assert scan()
    VIDEO.write_bytes(first)
    assert scan() == []
    record_over()
    ANNOTATION.unlink()
    assert scan() == []
    annotate()


@pytest.mark.parametrize("name", ["a", "ward/a"])
def test_an_annotation_that_outlives_its_video_stays_tied(name):
    annotate()
    VIDEO.unlink()
    assert scan() == []
    record_over(Path(f"data/videos/{name}.mp4"))
    assert "not the recording" in scan()[0]


def test_renaming_editing_and_reusing_a_name_need_no_confirming():
    annotate()
    Path("data/videos/ward").mkdir()
    moved = VIDEO.rename("data/videos/ward/a.mp4")
    assert scan() == []
    moved.rename("data/videos/c.mp4")
    ANNOTATION.rename("data/labels/c.csv").write_text(ROWS.replace("4", "5"))
    assert scan() == []
    record_over()
    annotate()
    with pytest.raises(UserError, match="is called 'd'"):
        confirm("d")


def test_the_beginning_of_a_known_file_is_set_aside_although_it_plays():
    path = write_video(Path("data/videos/c.ts"), 1500)
    whole = path.read_bytes()
    scan()
    path.write_bytes(whole[: len(whole) // 188 * 3 // 4 * 188])
    (problem,) = inspect_data(read_params()).problems
    assert "only the beginning" in problem.problem
    confirm("c")
    found, _ = take_inventory(read_params())
    assert not found.problems and 40 < found.videos[-1].facts.duration < 50


def test_the_snapshot_follows_what_people_wrote_and_holds_no_media():
    written = {"data/labels/x/a.eaf": "<a/>", "data/videos.csv": "video,split\nb,test\n"}
    written |= {"data/labels/b.json": json.dumps([]), "data/labels/gone.csv": ROWS}
    Path("data/labels/x").mkdir()
    for name, text in (written | {"data/labels/x/a.mp4": "", "data/labels/x/a.jpg": ""}).items():
        Path(name).write_text(text)
    take_snapshot()
    Path("data/labels/gone.csv").unlink()
    Path("data/labels/b.json").write_text("{}")
    take_snapshot()
    del written["data/labels/gone.csv"]
    assert contents(SNAPSHOT) == {name: Path(name).read_bytes() for name in written}


def test_a_snapshot_of_nothing_says_so_until_there_is_an_annotation():
    for folder in (ANNOTATION.parent, TIES):
        shutil.rmtree(folder, ignore_errors=True)
    ANNOTATION.parent.mkdir()
    take_snapshot()
    assert [path.name for path in SNAPSHOT.iterdir()] == ["none.txt"]
    ANNOTATION.write_text(ROWS)
    take_snapshot()
    assert [path for path in SNAPSHOT.rglob("*") if path.is_file()] == [SNAPSHOT / ANNOTATION]
