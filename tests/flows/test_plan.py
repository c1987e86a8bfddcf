from pathlib import Path

import pytest
from dvc.repo import Repo
from stand_in import make_stand_in, run

from flows.plan import outdated, plan_of_command, read_plan
from surgphase.admin.scaffold import create_workspace
from surgphase.core import workspace


def test_every_stage_is_shown_and_locks_out_a_second_run(tmp_path, monkeypatch):
    """DVC refuses to start the first stage while a running one has any of its outputs as input."""
    create_workspace(tmp_path)
    monkeypatch.chdir(tmp_path)
    plan = read_plan([])
    first, *others = plan.upstream
    assert all(first in plan.upstream[name] for name in others)
    assert workspace.METRICS in plan.outputs - read_plan(["pseudo_label"]).outputs
    with Repo() as repo:
        commands = {stage.name: stage.cmd for stage in repo.index.stages}
    launcher = "sh flows/python.sh -m flows.stage"
    assert commands == {name: f"{launcher} stages/{name}.py" for name in plan.upstream}


@pytest.mark.parametrize(
    ("arguments", "stages"),
    [
        ("-v repro judge --force", {"scan", "learn", "judge"}),
        ("repro -s judge", {"judge"}),
        ("repro --downstream learn", {"learn", "judge", "cases"}),
        ("exp run", set()),
    ],
)
def test_the_plan_of_a_command(tmp_path, monkeypatch, arguments, stages):
    monkeypatch.chdir(make_stand_in(tmp_path))
    plan = plan_of_command(["python", "dvc", *arguments.split()])
    assert plan.upstream.keys() == stages
    assert all(set(upstream) <= stages for upstream in plan.upstream.values())


def test_outdated_stages(tmp_path, monkeypatch):
    monkeypatch.chdir(make_stand_in(tmp_path))
    assert run(tmp_path, "dvc", "repro", "judge")[0] == 0
    assert outdated(read_plan([])) == ["cases"]
    Path("work/scan").unlink()
    assert outdated(read_plan(["judge"])) == ["scan"]
