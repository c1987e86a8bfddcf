"""A workspace that starts from another's bundle. Stages run in-process."""

import contextlib
import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from ruamel.yaml import YAML
from safetensors.torch import load_file
from torch.nn import functional as F
from typer.testing import CliRunner
from workspaces import BACKBONE, SIZE, change_settings

from surgphase.admin.scaffold import create_from_bundle
from surgphase.cache.features import read_features
from surgphase.cli.main import app
from surgphase.config.params import make_params, read_params
from surgphase.core import workspace
from surgphase.core.timeline import Timeline
from surgphase.errors import UserError
from surgphase.inference.bundle import Bundle, base_bundle
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.pipeline.manifests import LABELLED

SOURCE = "St <b>Elsewhere</b>"


def run_stages(until="report"):
    names = list(YAML().load(Path("dvc.yaml"))["stages"])
    for name in names[: names.index(until) + 1]:
        runpy.run_path(f"stages/{name}.py", run_name="__main__")


@pytest.fixture(scope="module")
def adopted(finished, tmp_path_factory):
    """The finished workspace's four videos, none annotated, with its model."""
    folder = tmp_path_factory.mktemp("sharing")
    donor, root = shutil.copytree(finished / workspace.MODEL, folder / "model"), folder / "ours"
    index = json.loads((donor / "bundle.json").read_bytes())
    index["card"] |= {"source": SOURCE, "licence": "cc-by-nc-4.0", "estimate": [12.3, 11, 13]}
    (donor / "bundle.json").write_text(json.dumps(index))
    made = CliRunner().invoke(app, ["init", str(root), "--from", str(donor)])
    assert SOURCE in made.output
    shutil.rmtree(donor)
    shutil.copytree(finished / workspace.VIDEOS, root / workspace.VIDEOS, dirs_exist_ok=True)
    change_settings(root, student={"steps": 1})
    with contextlib.chdir(root):
        assert "No problems" in CliRunner().invoke(app, ["check"]).output
        run_stages()
    return root


def test_with_no_annotation_the_archive_gets_the_models_labels(adopted, finished):
    with contextlib.chdir(finished):
        theirs = {each.entry.name: each.timeline for each in LABELLED.read()}
    with contextlib.chdir(adopted):
        ours = {each.entry.name: each.timeline for each in LABELLED.read()}
    assert ours.keys() == theirs.keys()
    assert {s.source for timeline in ours.values() for s in timeline.segments} == {"teacher"}

    def samples(timeline: Timeline):
        return timeline.indices_at(torch.arange(80).numpy(), make_params().phases)

    assert (samples(ours["synthetic01"]) == samples(theirs["synthetic01"])).mean() > 0.6


def test_the_report_names_the_origin_and_borrows_no_accuracy(adopted):
    page = (adopted / workspace.REPORT).read_text()
    assert "trained by St &lt;b&gt;Elsewhere&lt;/b&gt; on 2 annotated videos" in page
    assert "% right" not in page
    assert not json.loads((adopted / workspace.METRICS).read_bytes()).get("estimate")
    card = Bundle(adopted / workspace.MODEL).card
    assert (card.estimate, card.annotated[0], card.licence) == (None, 0, "cc-by-nc-4.0")
    assert (card.base.source, card.base.annotated[0], card.backbone) == (SOURCE, 2, BACKBONE)
    assert f"Trained by: {SOURCE}" in (adopted / workspace.MODEL / "README.md").read_text()


def test_an_annotation_is_built_on_and_embeds_nothing_again(adopted, finished, tmp_path):
    with contextlib.chdir(shutil.copytree(adopted, tmp_path / "copy", symlinks=True)):
        before = [path.read_bytes() for path in (workspace.CNN, workspace.TEACHER)]
        for annotation in (finished / workspace.ANNOTATIONS).glob("synthetic03*"):
            shutil.copy(annotation, workspace.ANNOTATIONS)
        run_stages(until="pseudo_label")
        assert workspace.CNN.read_bytes() == before[0]
        assert workspace.TEACHER.read_bytes() != before[1]


@pytest.mark.parametrize("which", ["finished", "adopted"])
def test_a_bundle_holds_no_name_and_no_single_frames_features(which, request):
    root = request.getfixturevalue(which)
    frames = torch.cat([read_features(path) for path in (root / workspace.FEATURES).glob("*")])
    width, rows = frames.shape[1], []
    for path in (root / workspace.MODEL).iterdir():
        assert b"synthetic0" not in path.read_bytes()
        assert str(root).encode() not in path.read_bytes()
        for tensor in load_file(path).values() if path.suffix == ".safetensors" else ():
            sides = [side for side, length in enumerate(tensor.shape) if length == width]
            rows += [tensor.movedim(side, -1).reshape(-1, width) for side in sides]
    ours, theirs = (F.normalize(each.double()) for each in (torch.cat(rows), frames))
    assert torch.cdist(ours, theirs).min() > 1e-4


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"phases": make_params().phases[::-1]}, "phases: .* in this order"),
        ({"video": {"fps": 2}}, r"video\.fps: .* needs 1\.0"),
        ({"start_from": "data/elsewhere"}, "start_from: data/elsewhere is not a model"),
    ],
)
def test_settings_that_the_model_cannot_follow_are_refused(
    finished, tmp_path, monkeypatch, change, fault
):
    create_from_bundle(tmp_path, Bundle(finished / workspace.MODEL))
    monkeypatch.chdir(tmp_path)
    assert base_bundle(read_params()).video.size == SIZE
    change_settings(tmp_path, **change)
    with pytest.raises(UserError, match=fault):
        base_bundle(read_params())


def test_a_bundles_cnn_can_be_the_pretrained_weights(finished):
    bundle = Bundle(finished / workspace.MODEL)
    path = finished / workspace.MODEL / bundle.files("teacher").cnn
    settings = make_params(pretrain={"backbone": BACKBONE, "weights": path}).pretrain
    torch.testing.assert_close(
        pretrained_cnn(settings, SIZE).weights, bundle.cnn("teacher").weights
    )
