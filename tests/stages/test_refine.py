import json
import sys

import pandas as pd
import pytest
from workspaces import change_settings, repro, run

from surgphase.cache.features import read_features
from surgphase.errors import UserError
from surgphase.inference.bundle import Bundle


def test_disabled_it_leaves_a_marker_without_importing_torch(workspace_copy):
    imports = run(workspace_copy, sys.executable, "-X", "importtime", "stages/refine.py").stderr
    modules = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "surgphase.config.params" in modules
    assert "torch" not in modules
    assert [path.name for path in (workspace_copy / "work/refine").iterdir()] == ["disabled"]


def test_turning_it_on_and_off_reruns_nothing_before_it(finished, workspace_copy):
    outputs = workspace_copy / "outputs"
    change_settings(workspace_copy, arst={"enabled": True, "cci": 2, "steps": 2})
    printed = run(workspace_copy, "dvc", "repro").stdout
    assert [line for line in printed.splitlines() if line.startswith("Running stage")] == [
        f"Running stage '{name}':" for name in ("scan", "refine", "export", "evaluate", "report")
    ]
    assert "arst (2 s delay): accuracy" in printed
    metrics = json.loads((outputs / "metrics.json").read_text())
    assert metrics.pop("arst")["delay_seconds"] == 2
    assert metrics == json.loads((finished / "outputs/metrics.json").read_text())
    assert (outputs / "scores/arst/by_video.csv").exists()
    assert (outputs / "plots/confusion-arst.png").exists()
    assert "ARST (2 s delay): its features" in (outputs / "report.html").read_text()

    bundle = Bundle(outputs / "model")
    features = read_features(workspace_copy / "work/features/videos/synthetic03.parquet")
    phases = pd.Series(bundle.temporal("arst").label(features).phases)
    starts = phases[phases != phases.shift()]
    written = pd.read_csv(outputs / "predictions/arst/synthetic03.csv")
    assert written["start"].tolist() == starts.index.tolist()
    assert written["phase"].tolist() == [bundle.phases[each] for each in starts]

    change_settings(workspace_copy, arst={"enabled": False})
    assert set(repro(workspace_copy)) <= {"refine", "export", "evaluate", "report"}
    assert not [*outputs.rglob("*arst*")]
    with pytest.raises(UserError, match=r"arst\.enabled"):
        Bundle(outputs / "model").temporal("arst")
