"""`video.fps: auto`, through DVC."""

import contextlib
import shutil

import pandas as pd
from workspaces import change_settings, repro, run

from surgphase.admin.scaffold import create_from_bundle
from surgphase.config.params import read_params
from surgphase.editor.catalogue import Catalogue
from surgphase.inference.bundle import Bundle


def test_another_rate_reruns_what_it_affects_and_reaches_every_command(workspace_copy, tmp_path):
    root = workspace_copy
    change_settings(root, video={"fps": "auto"})
    assert read_params(root / "params.yaml").video.fps == 1
    said = " ".join(run(root, "surgphase", "check").stdout.split())
    assert "Samples at video.fps 2 (auto)." in said
    assert "Embeds 4 videos" in said

    stages = repro(root)
    assert {"frames", "embed", "teacher", "student", "export"} <= set(stages)
    assert "pretrain" not in stages
    assert repro(root) == []
    assert "Decodes no video" in run(root, "surgphase", "check").stdout
    assert pd.read_parquet(root / "work/features/videos/synthetic04.parquet")["time"][1] == 0.5
    with contextlib.chdir(root):
        snapshot = Catalogue().snapshot()
    assert (snapshot.params.video.fps, snapshot.no_guesses) == (2, "")

    # Annotations that would suit another rate only get advice.
    for name in ("synthetic01", "synthetic02"):
        path = root / f"data/labels/{name}.csv"
        table = pd.read_csv(path)
        halves = table["phase"].iloc[[0, -1]].to_numpy()[(table["start"] > 40).astype(int)]
        table.assign(phase=halves).to_csv(path, index=False)
    said = " ".join(run(root, "surgphase", "check").stdout.split())
    assert "video.fps 2 (auto). By now 1 would suit" in said and "Decodes no video" in said
    assert repro(root, "sample") == ["sample"]
    assert read_params(root / "params.yaml").video.fps == 2

    create_from_bundle(tmp_path / "theirs", Bundle(root / "outputs/model"))
    adopted = read_params(tmp_path / "theirs/params.yaml")
    assert adopted.auto_fps and adopted.video.fps == 2

    shutil.rmtree(root / "work")  # As in a fresh clone
    run(root, "dvc", "checkout", "work/rate.json")
    assert read_params(root / "params.yaml").video.fps == 2
