"""`video.fps: auto`, through DVC."""

import pandas as pd
from workspaces import change_settings, repro, run

from surgphase.config.params import read_params


def test_auto_embeds_again_once_and_no_annotation_changes_its_choice(workspace_copy):
    root = workspace_copy
    change_settings(root, video={"fps": "auto"})
    assert read_params(root / "params.yaml").video.fps == 1
    said = " ".join(run(root, "surgphase", "check").stdout.split())
    assert "Samples at video.fps 2 (auto)." in said
    assert "Embeds 4 videos" in said

    assert repro(root, "embed") == ["sample", "frames", "embed"]
    assert pd.read_parquet(root / "work/features/videos/synthetic04.parquet")["time"][1] == 0.5

    # Annotations that would suit another rate only get advice.
    for name in ("synthetic01", "synthetic02"):
        path = root / f"data/labels/{name}.csv"
        table = pd.read_csv(path)
        halves = table["phase"].iloc[[0, -1]].to_numpy()[(table["start"] > 30).astype(int)]
        table.assign(phase=halves).to_csv(path, index=False)
    said = " ".join(run(root, "surgphase", "check").stdout.split())
    assert "video.fps 2 (auto). By now 1 would suit" in said and "Decodes no video" in said
    assert repro(root, "sample") == ["sample"]
    assert read_params(root / "params.yaml").video.fps == 2
