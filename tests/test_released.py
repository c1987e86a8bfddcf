"""What each release made is made again with that release's code, upgraded and opened."""

import io
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from operations import example
from sabotage import contents
from typer.testing import CliRunner
from workspaces import ENVIRONMENT, change_settings, repro

import surgphase
from surgphase.archive.inventory import take_inventory
from surgphase.cache.features import read_features
from surgphase.cli.main import app
from surgphase.clips.pseudonyms import pseudonyms
from surgphase.config.params import make_params, read_params
from surgphase.core.timeline import NO_OPERATION, Timeline
from surgphase.core.workspace import TEMPLATE
from surgphase.editor.predictions import Guides
from surgphase.inference.bundle import Bundle
from surgphase.inference.migration import read_temporal
from surgphase.models.backbone.cnn import Embedder
from surgphase.pipeline.manifests import LABELLED
from surgphase.review.storing import read_review, write_review
from surgphase.training.teacher import train_teacher
from surgphase.video.playback import Playback


def made_by(commit, script, home):
    archive = subprocess.check_output(["git", "archive", commit], cwd=TEMPLATE)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(home / "code", filter="data")
    for path in home.glob("code/src/surgphase/video/**/*.py"):  # Their PyAV had this argument.
        path.write_text(path.read_text().replace('metadata_errors="replace",', ""))
    script = shutil.copy(Path(__file__).parent / "support" / script, home / "code/tests")
    (home / "workspace").mkdir()
    variables = ENVIRONMENT | {"PYTHONPATH": f"{home}/code/src:{home}/code/tests/support"}
    subprocess.run([sys.executable, script], cwd=home / "workspace", env=variables, check=True)
    return home


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return made_by("f680ae2", "released.py", tmp_path_factory.mktemp("0.1.0"))


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    return made_by("f3d4aae", "released_0_2.py", tmp_path_factory.mktemp("0.2.0")) / "workspace"


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def rows(path):
    table = pd.read_csv(path)
    return list(table[["start", "end", "phase", "source"]].itertuples(index=False, name=None))


def seconds_reviewed(rows):
    return sum(end - start for start, end, _, source in rows if source == "reviewed")


def accuracy(root, segments):
    """On the first annotated video."""
    truth = pd.read_csv(root / "data/labels/synthetic01.csv")
    return sum(
        max(min(true.end, each.end) - max(true.start, each.start), 0)
        for true in truth.itertuples()
        for each in segments
        if each.phase == true.phase
    ) / sum(truth["end"] - truth["start"])


@pytest.mark.parametrize(
    ("version", "using"), [(1, "teacher"), (1, "student"), (1, "arst"), (2, "student"), (2, "arst")]
)
def test_a_bundle_predicts_what_it_did(request, version, using):
    made = request.getfixturevalue
    root = made("released") / "workspace" if version == 1 else made("second")
    model = surgphase.load(root / "outputs/model")
    now = model.predict(root / "data/videos/synthetic03.mp4", using).segments
    then = pd.read_csv(root / f"outputs/predictions/{using}/synthetic03.csv")
    assert [each.phase for each in now] == then["phase"].tolist()
    for column in ("start", "end", "confidence"):
        values = [getattr(each, column) for each in now]
        assert values == pytest.approx(then[column].tolist(), abs=0.01)


def test_a_teacher_of_format_2_labels_no_worse_and_learns_on(second):
    converted = read_temporal(second.parent / "default.safetensors")
    first, *others = map(np.load, sorted(second.parent.glob("operation*.npz")))
    annotated, settings = [example(first["features"], first["labels"])], make_params().teacher
    adopted = train_teacher(annotated, [], converted.phases, settings, 0, base=converted)
    then = np.mean([(each["default"] == each["labels"]).mean() for each in others])
    assert then > 0.8
    for model in (converted, adopted):
        now = [model.label(torch.tensor(x["features"])).phases == x["labels"] for x in others]
        assert np.mean([each.mean() for each in now]) > then - 0.01


def test_the_papers_teacher_of_format_2_predicts_what_it_did(second):
    converted = read_temporal(second.parent / "paper.safetensors")
    then = np.load(second.parent / "operation0.npz")
    assert len(set(then["paper"])) > 1
    assert converted.label(torch.tensor(then["features"])).phases.tolist() == then["paper"].tolist()


def test_a_teacher_of_format_1_keeps_to_known_labels_and_can_be_adopted(released):
    root = released / "workspace"
    bundle, truth = (
        Bundle(root / "outputs/model"),
        pd.read_csv(root / "data/labels/synthetic01.csv"),
    )
    samples = Playback(root / "data/videos/synthetic01.mp4", bundle.video).samples()
    features, base = (
        Embedder(bundle.cnn("teacher"))(s.jpeg for s in samples),
        bundle.temporal("teacher"),
    )
    shown = truth["phase"][truth["start"].searchsorted(range(len(features)), "right") - 1]
    labels, phases = torch.tensor(shown.map(bundle.phases.index).tolist()), len(bundle.phases)

    known = torch.full_like(labels, -1)
    known[:2], known[30] = phases, 0
    assert base.label(features, known).phases[[0, 1, 30]].tolist() == [phases, phases, 0]
    adopted = train_teacher([], [], phases, make_params().teacher, 0, base=base)
    assert (adopted.label(features).phases == labels.numpy()).mean() > 0.7


def test_a_workspace_upgrades_in_the_middle_of_a_review(released, tmp_path):
    root = shutil.copytree(released / "workspace", tmp_path / "workspace", symlinks=True)
    review, data = root / "data/labels/synthetic04.review.csv", contents(root / "data")
    (root / "outputs/labels/synthetic02.csv").write_text("my notes")
    with chdir(root):
        assert "had been edited" not in command("init", "--upgrade", ".")
        assert "No problems" in command("check")
        assert "synthetic04" in command("review", "next")
        assert contents(root / "data").items() >= data.items()
        command("review", "import", released / "pending.json")
        command("review", "import")
    # What the old import would have stored. The new one also keeps the far side of a boundary.
    assert set(rows(review)) >= set(rows(released / "pending.csv"))
    assert set(rows(released / "pending.csv")) > set(rows(released / "imported.csv"))

    assert {"teacher", "refine", "report"} <= set(repro(root))
    labels = rows(root / "outputs/labels/synthetic04.csv")
    assert set(rows(released / "imported.csv")) <= set(labels)
    assert seconds_reviewed(labels) == seconds_reviewed(rows(review))
    for name in ("synthetic01.csv", "synthetic03.csv"):
        path = Path("outputs/labels", name)
        assert rows(root / path) == rows(released / "workspace" / path)
    assert contents(root / "outputs/edited") == {"labels/synthetic02.csv": b"my notes"}
    assert surgphase.load(root / "outputs/model").models == ["teacher", "student", "arst"]
    assert len(pd.read_csv(root / "outputs/problems.csv")) == 1


def test_a_tuned_cnn_of_format_2_keeps_its_features_and_its_outside_views(second, tmp_path):
    then = read_features(second / "work/features/videos/synthetic04.parquet")
    assert 0 < (~then.any(1)).sum() < len(then) / 2

    root = tmp_path / "adopted"
    command("init", root, "--from", second / "outputs/model")
    shutil.copytree(second / "data/videos", root / "data/videos", dirs_exist_ok=True)
    shutil.copy(second / "data/labels/synthetic01.csv", root / "data/labels")
    change_settings(root, arst={"enabled": False})
    repro(root, "export")
    for each in (second, root):
        model, video = each / "outputs/model", each / "data/videos/synthetic01.mp4"
        assert accuracy(each, surgphase.load(model).predict(video, "teacher").segments) > 0.8
        bundle = Bundle(model)
        samples = Playback(each / "data/videos/synthetic04.mp4", bundle.video).samples()
        assert torch.equal(Embedder(bundle.cnn("student"))(s.jpeg for s in samples), then)
    outside = pd.read_csv(root / "outputs/outside.csv").query("video == 'synthetic04'")
    found = {t for _, start, end in outside.to_numpy() for t in range(int(start), int(end))}
    assert found >= set((~then.any(1)).nonzero()[:, 0].tolist())


def test_a_workspace_of_the_second_release_upgrades(second, tmp_path):
    root = shutil.copytree(second, tmp_path / "workspace", symlinks=True)
    data, review = contents(root / "data"), root / "data/labels/synthetic04.review.csv"
    signed, key = pd.read_csv(review), pd.read_csv(root / "outputs/pseudonyms.csv")
    assert signed["who"].tolist() == ["Zoë, MD", "Ann"] and signed["when"].notna().all()
    assert len(list(root.glob("data/labels/.history/synthetic04/*.csv"))) == 1
    with chdir(root):
        said = command("init", "--upgrade", ".")
        assert "embed is no longer a setting" in said and "had been edited" not in said
        assert "No problems" in command("check")
        # Until the next run, the editor's predictions come from the converted teacher.
        [run] = (each for each in LABELLED.read() if each.entry.name == "synthetic04")
        predictions = Guides().predict(run, read_params(), Timeline())
        found = predictions.segments
        assert not predictions.remark
        assert (found[0].phase, found[0].end) == (NO_OPERATION, run.timeline.segments[0].start)
    change_settings(root, arst={"enabled": False})
    assert {"pretrain", "embed", "report"} <= set(repro(root))
    assert repro(root) == []
    assert Bundle(root / "outputs/model").video.fps == 2
    assert contents(root / "data").items() >= data.items()
    assert set(rows(review)) <= set(rows(root / "outputs/labels/synthetic04.csv"))

    with chdir(root):
        found, ids = take_inventory(read_params())
        [video] = (each for each in found.videos if each.name == "synthetic04")
        assert [*pseudonyms({ids[video.name]: video.name}).values()] == key["pseudonym"].tolist()
        write_review(video, *read_review(video, read_params()))
    pd.testing.assert_frame_equal(pd.read_csv(review), signed)
    assert len(list(root.glob("data/labels/.history/synthetic04/*.csv"))) == 2
