"""`surgphase cut` in the finished workspace."""

import re
from dataclasses import replace
from pathlib import Path

import av
import pytest
import torch
from typer.testing import CliRunner

from surgphase.admin.purge import purge
from surgphase.cli.main import app
from surgphase.clips.cutting import file_words
from surgphase.clips.pseudonyms import PSEUDONYMS
from surgphase.config.params import read_params
from surgphase.core.tables import read_rows
from surgphase.core.timeline import Segment, Stretch
from surgphase.errors import UserError
from surgphase.models.outside import OutsideDetector
from surgphase.pipeline.manifests import LABELLED, Case


@pytest.fixture(autouse=True)
def inside(workspace_copy, monkeypatch):
    monkeypatch.chdir(workspace_copy)
    monkeypatch.setattr(OutsideDetector, "forward", lambda _, rows: -torch.ones(len(rows)))


def cut(*arguments, out="clips"):
    result = CliRunner().invoke(app, ["cut", *arguments, "--out", out], catch_exceptions=False)
    return result.exit_code, " ".join(result.output.split())


def key():
    return dict(row.cells for row in read_rows(PSEUDONYMS)[1:])


def chapters(path):
    with av.open(path) as clip:
        return [
            (each["metadata"]["title"], float((each["end"] - each["start"]) * each["time_base"]))
            for each in clip.chapters()
        ]


def pretend(name, **changes):
    LABELLED.write([replace(v, **changes) if v.entry.name == name else v for v in LABELLED.read()])


def test_an_operation_and_a_phase_under_a_pseudonym_that_purge_forgets():
    (labels,) = (v.timeline.segments for v in LABELLED.read() if v.entry.name == "synthetic03")
    status, said = cut("synthetic03.mp4")
    assert status == 0 and "contact sheet" in said
    assert cut("synthetic03", "--phase", "clipping cutting")[0] == 0
    ((video, name),) = key().items()
    assert video == "synthetic03" and re.fullmatch(r"case-[0-9a-f]{10}", name)
    phase, whole = sorted(Path("clips").glob("*.mp4"))
    assert (whole.name, phase.name) == (f"{name}.mp4", f"{name}-ClippingCutting.mp4")
    assert b"synthetic" not in whole.read_bytes()
    assert chapters(whole) == [(each.phase, each.end - each.start) for each in labels]
    before, own, after = chapters(phase)
    assert (before[1], own, after[1]) == (1, chapters(whole)[2], 1)

    Path("data/videos/synthetic03.mp4").unlink()
    Path("work/update.log").write_text("error: synthetic03 cannot be read.")
    purge(read_params())
    assert key() == {} and not Path("work/update.log").exists()
    assert not any(name in path.read_text() for path in Path("work/ledgers").glob("*.json"))


def test_each_operation_has_a_clip_with_the_margins_of_its_labels():
    (video,) = (each for each in LABELLED.read() if each.entry.name == "synthetic04")
    assert {each.phase for each in video.likely} >= {each.phase for each in video.timeline.segments}
    likely = (Segment(a, b, "Preparation") for a, b in [(0, 25), (31, 35), (60, 200)])
    cases = Case(0, 40, ()), Case(50, 70, ("ends_early",))
    timeline = replace(video.timeline, segments=(Segment(0, 8, "Preparation"),))
    outside = (Stretch(18, 20),)
    pretend("synthetic04", timeline=timeline, likely=tuple(likely), cases=cases, outside=outside)
    report = r"-(\d)-Preparation.\w+ \(0:(\d+), 0:(\d+) of it blurred(.*?)\)"
    said = cut("synthetic04", "--phase", "Preparation", "--wide", "--preview")[1]
    assert re.findall(report, said) == [("1", "32", "07", ""), ("2", "11", "00", ", ends_early")]
    assert [each.suffix for each in Path("clips").iterdir()] == [".jpg"] * 2
    said = cut("synthetic04", "--phase", "Preparation")[1]
    assert re.findall(report, said) == [("1", "12", "00", "")]


def test_no_two_phases_share_a_file():
    assert file_words(["a/b", "剥離"]) == {"a/b": "a-b", "剥離": "剥離"}
    assert file_words(["Cut", "✂"]) == {"Cut": "phase1-Cut", "✂": "phase2"}
    sides = [f"Dissection of the lymph nodes along the iliac vessels, {s}" for s in "LR"]
    assert len(set(file_words(sides).values())) == 2


def test_what_cannot_be_cut_safely_is_named():
    pretend("synthetic04", unfamiliar="it is blank")
    Path("data/labels/synthetic01.csv").write_text("start,end,phase\n0,20,Preparation\n")
    status, said = cut("synthetic01", "synthetic04")
    assert status == 1 and not Path("clips").exists()
    assert re.search("synthetic01 is not cut: .* newer .* synthetic04 is not cut: .* unlike", said)

    for out, reason in {"data/videos/new": "archive", ".": "key", "dvc.yaml": "is a file"}.items():
        with pytest.raises(UserError, match=reason):
            cut(out=out)
    with pytest.raises(UserError, match="Choose one of: Preparation, "):
        cut("--phase", "Clip")
    LABELLED.path.unlink()
    with pytest.raises(UserError, match="dvc repro cases"):
        cut()
