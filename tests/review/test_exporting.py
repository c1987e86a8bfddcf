import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import av
import numpy as np
import pytest
import torch
from reviewing import (
    ODD,
    PHASES,
    command,
    edit_in_elan,
    exported,
    imported,
    new_task,
    pretend_run,
    submit,
    write_archive,
)
from sabotage import add_video
from workspaces import repro, run

from surgphase.admin.purge import purge
from surgphase.config.params import read_params
from surgphase.core.timeline import Stretch
from surgphase.errors import UserError
from surgphase.labels.formats.reviews import TIER
from surgphase.models.outside import OutsideDetector
from surgphase.pipeline.manifests import ANNOTATED, CHOSEN, LABELLED
from surgphase.redaction import Detector
from surgphase.review import exporting, folder
from surgphase.review.exporting import export
from surgphase.review.label_studio import config


def suggested(*arguments):
    return json.loads(command("next", "--json", *arguments).stdout)


@pytest.fixture
def several(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_archive(tmp_path, "abcd")


def test_next_follows_the_archive_as_it_is_now(several):
    pretend_run(unfamiliar=["a"])
    assert [(s["name"], s["action"]) for s in suggested("-n", 2)] == [
        ("b", "correct"),
        ("c", "correct"),
        ("a", "look"),
    ]
    assert "0:08 to 0:10, 60% wrong: near <a> change" in command("next").stdout
    assert [each.name for each in exported()] == ["b", "c", "d"]
    assert not exported("a")[0].prelabelled

    imported(submit(new_task("b"), whole=True))
    imported(submit(new_task("c"), edit={"segment-1": "[checked]"}))
    Path("data/videos/d.mp4").rename("data/videos/renamed.mp4")
    now = suggested()
    assert [each["name"] for each in now] == ["renamed", "c", "a"]
    assert [(each["start"], each["end"]) for each in now[1]["doubts"]] == [(9, 10)]
    with pytest.raises(UserError, match="is called 'd'"):
        exported("d")


def test_before_any_run_the_first_videos_are_exported_bare(several):
    Path("data/videos.csv").write_text("video,split\nd,test\n")
    assert [each["name"] for each in suggested()] == ["a", "b", "c"]
    result = command("export", "--no-blur")
    assert result.stdout.count("annotate from scratch") == 3
    assert [task["predictions"] for task in json.loads(folder.TASKS.read_bytes())] == [[]] * 3


def test_a_video_that_has_become_a_test_video_shows_nothing_of_the_teacher(archive):
    imported(submit(new_task(), edit={"segment-2": "[checked]"}))
    Path("data/videos.csv").write_text("video,split\nop,test\n")
    (video,) = exported("op")
    assert video.webvtt.read_text() == "WEBVTT\n\n"
    assert not ElementTree.parse(video.elan).findall(".//ANNOTATION")
    assert json.loads(folder.TASKS.read_bytes())[0]["predictions"] == []
    assert "teacher" not in folder.TASKS.read_text() + video.elan.read_text()
    assert "Close" not in folder.TASKS.read_text()


@pytest.mark.parametrize("listing", ["video,split\nop,tset\n", "video,split\nop-,test\n", ""])
@pytest.mark.parametrize("action", ["next", "export"])
def test_nothing_is_shown_while_the_test_videos_are_not_known(archive, listing, action):
    Path("data/videos.csv").write_text(listing)
    with pytest.raises(UserError, match=r"data/videos\.csv"):
        command(action)
    assert not Path("review").exists()


def test_the_commands_fit_a_terminal_of_80_columns(several, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    pretend_run(unfamiliar=["a"])
    tasks = [submit(new_task("b")), submit(new_task("c"), draw=[(1, 2, "Opne")])]
    Path("export.json").write_text(json.dumps(tasks))
    for arguments in (["next"], ["export", "b", "--no-blur"], ["import", "export.json"]):
        lines = command(*arguments).output.replace(str(Path.cwd()), "").splitlines()
        assert 60 < max(map(len, lines)) <= 80


def test_a_dollar_in_a_phase_is_no_variable_for_label_studio():
    labels = ElementTree.fromstring(config(["Cut $video", "Open"])).findall(".//Label")[:2]
    assert [each.get("alias") for each in labels] == ["Cut $video", None]
    assert [each.get("value") for each in labels] == ["Cut $\N{WORD JOINER}video", "Open"]


def test_label_studios_http_client_connects_nowhere(archive):
    exported("op")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"https://127.0.0.1:{server.getsockname()[1]}"
        fetch = f"import requests; requests.get('{address}', timeout=1)"
        (studio := Path("studio")).write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{fetch}"\n')
        studio.chmod(0o700)
        environment = {"PATH": os.environ["PATH"], "LABEL_STUDIO": "./studio"}
        started = subprocess.run(["sh", folder.START], env=environment, capture_output=True)
        assert b"certificate bundle" in started.stderr
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_label_studio_is_given_the_account_that_the_script_prints(archive):
    """With `start --init` and no name or no password, version 1.23 dies."""
    exported("op")
    script = 'echo "$LABEL_STUDIO_USERNAME $LABEL_STUDIO_PASSWORD"'
    (studio := Path("label-studio")).write_text(f"#!/bin/sh\n{script}\n")
    studio.chmod(0o700)
    environment = {"PATH": f"{archive}:{os.environ['PATH']}"}
    start = ["sh", "review/label-studio/start.sh"]
    first, second = (subprocess.check_output(start, env=environment, text=True) for _ in "12")
    said, given = first.splitlines()
    name, password = given.split()
    assert said == f"Log in as {name} with the password {password}" and len(password) == 24
    assert first == second
    assert Path("review/label-studio/data/password").stat().st_mode & 0o077 == 0


def test_purge_names_a_spoilt_list_of_tasks(archive):
    exported("op")
    folder.TASKS.write_text('[{"data"')
    with pytest.raises(UserError, match=r"tasks\.json"):
        folder.purge({"0" * 32})


def test_names_stay_text(archive):
    name = "ward #3/<i>&d=50% é"
    Path("data/videos/ward #3").mkdir()
    Path("data/videos/op.mp4").rename(f"data/videos/{name}.mp4")
    (video,) = exported(name)
    (task,) = json.loads(folder.TASKS.read_bytes())
    assert task["data"]["name"] == name
    (served,) = parse_qs(urlsplit(task["data"]["video"]).query)["d"]
    assert Path("review", served) == video.copy and video.copy.is_file()

    config = ElementTree.fromstring(folder.CONFIG.read_bytes().decode("ascii"))
    assert [label.get("alias", label.get("value")) for label in config.iter("Label")][:3] == PHASES
    with av.open(video.copy) as copy:
        assert int(config.find("Video").get("frameRate")) == copy.streams.video[0].average_rate
    tier = ElementTree.parse(video.elan).find(f"TIER[@TIER_ID='{TIER}']")
    assert [each.text for each in tier.iter("ANNOTATION_VALUE")] == PHASES

    with av.open(video.webvtt) as subtitles:  # As FFmpeg's players show them
        stream = subtitles.streams.subtitles[0]
        cues = [
            (packet.pts, packet.duration, cue.dialogue.decode())
            for packet in subtitles.demux(stream)
            if packet.size
            for cue in stream.decode(packet)
        ]
    assert cues == [
        (0, 4000, "Open (50%)"),
        (4000, 5000, f"{ODD} (50%)"),
        (8000, 2000, "Doubt: near <a> change --> of phase"),
        (9000, 3400, "Close (50%)"),
    ]


def sharpness(copy):
    with av.open(copy) as container:
        frames = (frame.to_ndarray(format="gray").astype(float) for frame in container.decode())
        return np.array([np.abs(np.diff(each, 2)).mean() for each in frames])


def test_outside_views_are_blurred_unless_that_is_not_wanted(archive, monkeypatch):
    with pytest.raises(UserError, match=r"no teacher .* --no-blur"):
        command("export", "op")
    clear = sharpness(
        copy := export(read_params(), ["op"], 1, blur=False, keep_text=True).videos[0].copy
    )
    blind = Detector(lambda jpegs: [False for _ in jpegs], lambda _: [], read_params().video, "")
    monkeypatch.setattr(exporting, "read_detector", lambda _: blind)
    LABELLED.write([replace(each, outside=(Stretch(0, 1),)) for each in LABELLED.read()])
    Path("data/labels/op.csv").write_text("start,end,phase\n11,12,no operation\n")
    assert "0:07 is blurred" in command("export", "op", "--keep-text").stdout
    assert np.flatnonzero(sharpness(copy) > clear / 2).tolist() == list(range(3 * 5, 8 * 5))
    assert " is blurred" not in command("export", "op", "--no-blur", "--keep-text").stdout
    assert (sharpness(copy) == clear).all()


def test_the_teacher_looks_even_at_a_new_video(workspace_copy, monkeypatch):
    monkeypatch.chdir(workspace_copy)
    add_video(workspace_copy, "new", 1, seconds=30)
    monkeypatch.setattr(OutsideDetector, "forward", lambda _, x: torch.arange(len(x)) == 0)
    (video,) = export(read_params(), ["new"], 1).videos
    blurred = sharpness(video.copy)
    export(read_params(), ["new"], 1, blur=False)
    assert video.blurred == 3
    assert np.flatnonzero(blurred < sharpness(video.copy) / 2).tolist() == list(range(15))


def test_a_second_export_keeps_an_edited_elan_file_and_the_copy(archive):
    (first,) = exported("op")
    copy = first.copy.stat().st_ino
    assert exported("op") == [first]
    edit_in_elan(first.elan, TIER, "Open", value="Close")
    work = first.elan.read_bytes()
    (second,) = exported("op")
    assert second.elan != first.elan and exported("op") == [second]
    assert (first.elan.read_bytes(), first.copy.stat().st_ino) == (work, copy)
    assert folder.edited_files() == [first.elan]


def test_the_commands_need_no_torch(archive):
    script = (
        "import sys, surgphase.review.exporting, surgphase.review.importing, surgphase.cli.main\n"
        "assert not {'torch', 'pandas', 'dvc'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_pipeline_learns_from_a_review_and_purge_takes_the_copies(workspace_copy):
    with contextlib.chdir(workspace_copy):
        kept, gone = exported("synthetic01", "synthetic04")
        task = json.loads(folder.TASKS.read_bytes())[1]
        assert "review" not in run(".", "git", "status", "--porcelain", "-uall").stdout
        before = len(ANNOTATED.read().operations)
        imported(submit(task, whole=True))
        assert repro(".", "sample") == ["sample"]
        assert len(ANNOTATED.read().operations) == before + 1
        (learned,) = (each for each in CHOSEN.read().train if each.id in gone.copy.name)
        assert {each.source for each in learned.timeline.segments} == {"reviewed"}

        edited = Path(shutil.copy(gone.elan, gone.elan.with_suffix(".2.eaf")))
        edit_in_elan(edited, "Whole video", "[not checked]", value="[checked]")
        backup = Path(shutil.copy(edited, f"{gone.elan}.001"))  # As ELAN makes them
        Path("data/videos/synthetic04.mp4").unlink()
        assert purge(read_params(), dry_run=True) == ["synthetic04"] and gone.copy.exists()
        purge(read_params())
        assert set(folder.VIDEOS.iterdir()) == {kept.copy, kept.elan, kept.webvtt, edited, backup}
        assert [t["data"]["name"] for t in json.loads(folder.TASKS.read_bytes())] == ["synthetic01"]
        assert purge(read_params()) == []
