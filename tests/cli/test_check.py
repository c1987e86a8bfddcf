import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from surgphase.admin.scaffold import upgrade_workspace
from surgphase.admin.synthetic import write_archive
from surgphase.archive import preflight
from surgphase.cli.main import app
from surgphase.core import workspace


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text("phases: [Open, Work, Close]\n")
    write_archive(Path(), ["Open"], train=2, test=1, unlabelled=1, seconds=30, height=48)
    for number, rows in enumerate(["0,6,Open\n6,18,Work", "0,12,Open", "0,18,Close"], 1):
        Path(f"data/labels/synthetic0{number}.csv").write_text(f"start,end,phase\n{rows}\n")


def check(*options):
    result = CliRunner().invoke(app, ["check", *options], catch_exceptions=False)
    return result.exit_code, " ".join(result.stdout.split())


def test_it_counts_videos_and_examples_of_each_phase():
    status, text = check()
    assert status == 0
    assert "Open 2 0.3 0 0.0 Work 1 0.2 0 0.0 Close 0 0.0 1 0.3" in text
    assert "Close has no training example" in text
    assert "all 4 0.03 3" in text
    assert "learn from 2 of the videos, and label 1" in text


def test_it_lists_every_problem_at_once_with_names_as_text():
    Path("data/videos/[bold]a\x1b.mp4").write_text("no video")
    Path("data/labels/synthetic01.csv").write_text("start,end,phase\n0,5,Lunch\n")
    Path("data/videos.csv").write_text("video,split\nsynthetic03,tset\n")
    status, text = check()
    assert status == 1
    for file in ("data/videos/[bold]a\\x1b.mp4", "data/labels/synthetic01.csv", "data/videos.csv"):
        assert f"{file}: " in text


def test_with_no_annotations_it_names_training_videos_to_start_with():
    shutil.rmtree("data/labels")
    status, text = check()
    assert status == 1
    assert "Annotate these first: synthetic01, synthetic02, synthetic04." in text


def test_no_operation_alone_teaches_no_phase():
    for number in (1, 2):
        Path(f"data/labels/synthetic0{number}.csv").write_text("start,end,phase\n0,9,no operation")
    status, text = check()
    assert status == 1
    assert "Annotate some phases" in text


def test_a_miniset_that_the_data_cannot_fill_is_a_problem():
    Path("params.yaml").write_text("phases: [Open, Work, Close]\nsample: {size: 3}\n")
    status, text = check()
    assert status == 1
    assert "sample.size 3" in text


def test_a_reviewed_video_fills_no_miniset_here_either():
    Path("params.yaml").write_text("phases: [Open, Work, Close]\nsample: {size: 3}\n")
    Path("data/labels/synthetic04.csv").write_text("start,end,phase,source\n0,6,Open,reviewed\n")
    status, text = check()
    assert status == 1
    assert "needs 3 annotated training videos" in text and "there are 2" in text


def test_a_full_disk_is_a_problem(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**8))
    status, text = check()
    assert status == 1
    assert "0.6 GB needed in all, 0.1 GB free" in text


def test_it_shows_the_boundaries_as_read():
    Path("data/labels/synthetic02.csv").write_text("start,phase\n2,Open\n6,\n9,no operation\n12,\n")
    status, text = check("--json")
    found = json.loads(text)
    assert (status, found["blocking"], found["problems"]) == (0, [], [])
    video = found["videos"]["synthetic02"]
    assert video["segments"] == [{"start": 2, "end": 6, "phase": "Open"}]
    assert video["no_operation"] == [{"start": 9, "end": 12, "phase": "no operation"}]
    assert found["videos"]["synthetic04"]["segments"] == []
    assert "Open 0:02 0:06 (unlabelled) 0:06 0:09 no operation 0:09" in check("--boundaries")[1]


def test_what_dvc_or_the_backbone_would_refuse_is_a_problem():
    shutil.copy(workspace.TEMPLATE / "dvc.yaml", ".")
    Path("weights.safetensors").write_text("no weights")
    settings = "pretrain: {backbone: resnet18, weights: weights.safetensors}\nseed: 1"
    Path("params.yaml").write_text(f"phases: [Open, Work, Close]\n{settings}")
    status, text = check()
    assert status == 1
    assert re.search(r"params.yaml: it lacks [^:]*teacher[^:]*init --upgrade", text)
    assert "weights.safetensors" in text


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("{backbone: mobilenetv2_035}", "timm has no weights"),
        ("{backbone: test_resnet, weights: 'hf-hub:owner/name'}", "there is no file"),
    ],
)
def test_weights_that_cannot_be_fetched_are_a_problem(settings, cause):
    Path("params.yaml").write_text(f"phases: [Open, Work, Close]\npretrain: {settings}")
    status, text = check()
    assert status == 1 and cause in text


def test_another_releases_pipeline_is_a_problem_until_it_is_upgraded():
    upgrade_workspace(Path())
    Path("stages/scan.py").write_text("# The user's own")
    assert check()[0] == 0
    installed = json.loads(workspace.INSTALLED.read_text())
    workspace.INSTALLED.write_text(json.dumps(installed | {"stages/teacher.py": "older"}))
    status, text = check()
    assert status == 1 and "another release's pipeline. Run `surgphase init --upgrade .`" in text
    upgrade_workspace(Path())
    assert check()[0] == 0


def test_a_device_that_cannot_be_had_is_a_problem(monkeypatch):
    monkeypatch.setattr(preflight, "device", preflight.device.__wrapped__)
    monkeypatch.setenv("SURGPHASE_DEVICE", "gpu")
    status, text = check()
    assert status == 1 and "auto, cpu or cuda" in text


def test_a_backbone_is_tried_again_only_when_it_changes(monkeypatch):
    tried = []
    monkeypatch.setattr(preflight, "check_backbone", lambda *given: tried.append(given))
    Path("params.yaml").write_text("phases: [Open, Work, Close]\npretrain: {weights: own.pth}")
    for count, content in enumerate(["first", "second"], 1):
        Path("own.pth").write_text(content)
        assert check()[0] == check()[0] == 0
        assert len(tried) == count


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("varies", [True, False])
def test_frames_are_counted_only_at_a_steady_rate(suffix, varies):
    ticks = [tick for tick in range(600) if not (varies and tick > 300 and tick % 2)]
    with av.open(f"data/videos/op.{suffix}", "w") as container:
        stream = container.add_stream("libx264", 30, width=32, height=32)
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    rows = f"0,299,Open\n300,{len(ticks) - 1},Work"
    Path("data/labels/op.csv").write_text(f"start frame,end frame,phase\n{rows}")
    found = json.loads(check("--json")[1])
    if varies:
        assert "frame rate varies" in found["blocking"][0]["problem"]
    else:
        ends = [each["end"] for each in found["videos"]["op"]["segments"]]
        assert ends == pytest.approx([10, 20], abs=0.01)


def test_a_frame_is_the_picture_of_that_number():
    Path("params.yaml").write_text("phases: [Open, Work, Close]\nvideo: {folder_frame_rate: 0.5}")
    Path("data/videos/op").mkdir()
    for number in range(35, 85, 5):
        Image.new("L", (32, 32)).save(f"data/videos/op/op_{number}.png")
    Path("data/labels/op.csv").write_text("frame,phase\n40,Open\n45,Open\n50,Open\n55,Work")
    segments = json.loads(check("--json")[1])["videos"]["op"]["segments"]
    assert [tuple(each.values()) for each in segments] == [(2, 8, "Open"), (8, 10, "Work")]


def test_it_loads_no_torch_and_writes_only_its_cache():
    before = set(Path().rglob("*"))
    script = "import sys; sys.modules['torch'] = None; from surgphase.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", script, "check"], check=True)
    written = [path for path in set(Path().rglob("*")) - before if path.is_file()]
    assert {path.parts[:2] for path in written} == {("work", "cache")}
