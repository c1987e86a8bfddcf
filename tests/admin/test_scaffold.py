import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from dvc.repo import Repo

from surgphase.admin.scaffold import PIPELINE, create_workspace, preset_settings, upgrade_workspace
from surgphase.config.editing import with_settings
from surgphase.config.params import make_params, read_params
from surgphase.core import workspace
from surgphase.errors import UserError

CHECKOUT = Path(__file__).parents[2]
NAME = "Doe-Jane-1970"


@pytest.fixture(autouse=True)
def no_git_identity(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def template(tmp_path, monkeypatch):
    """The real settings and ignore files, with a pipeline that a test can change."""
    root = tmp_path / "template"
    for name in (".gitignore", ".dvcignore", ".dvc/config", "params.yaml"):
        put(root / name, (CHECKOUT / name).read_text())
    stage = f"cmd: '\"{sys.executable}\" stages/scan.py', outs: [outputs]"
    put(root / "dvc.yaml", f"stages:\n  scan: {{{stage}}}\n")
    put(root / "stages/scan.py", f"import os\nos.mkdir('outputs')\nopen('outputs/{NAME}', 'w')\n")
    put(root / "stages/old.py", "old")
    put(root / "stages/__pycache__/scan.pyc", "compiled")
    monkeypatch.setattr(workspace, "TEMPLATE", root)
    return root


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def git(root, *arguments):
    done = subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_dvc_runs_in_a_workspace_inside_another_repository(template, tmp_path):
    create_workspace(tmp_path / "outer")
    root = tmp_path / "outer" / "demo"
    create_workspace(root)
    assert git(root, "rev-parse", "--show-toplevel") == [str(root)]
    subprocess.run([sys.executable, "-m", "dvc", "repro"], cwd=root, check=True)
    assert (root / "outputs" / NAME).exists()
    assert list((root / ".dvc_site_cache").rglob("*.db"))

    git(root, "add", "--all")
    assert git(root, "ls-files") == [
        *(".dvc/config", ".dvcignore", ".gitignore", ".surgphase.json"),
        *("dvc.lock", "dvc.yaml", "params.yaml", "stages/old.py", "stages/scan.py"),
    ]
    assert NAME not in (root / "dvc.lock").read_text()


def test_git_ignores_patient_data_wherever_it_lies(tmp_path):
    create_workspace(tmp_path)
    before = git(tmp_path, "ls-files", "--others", "--exclude-standard")
    places = """
        data/videos/{}.mp4 data/labels/{}.csv data/videos.csv outputs/labels/{}.csv work/cache/{}
        {}.MP4 {}.csv {}.xlsx {}.json {}.png {}.mp4.dvc {}/00001.MTS videos/{}.ts labels/{}.txt
        predictions/{}.csv review/index.html model/weights.safetensors dvc_plots/index.html
        demo/params.yaml data.old/{} nohup.out run.log notes.ipynb stages/{}.csv docs/{}.MOV
        tests/{}.mpg .dvc/cache/{} .dvc/tmp/{} .dvc/config.local docs/.dvc_site_cache/{}
    """
    for place in places.split():
        put(tmp_path / place.format(NAME), NAME)
    (tmp_path / "share").symlink_to(tmp_path / NAME)
    git(tmp_path, "add", "--all")
    assert git(tmp_path, "ls-files") == before
    assert "dvc.yaml" in before


def test_existing_git_and_dvc_settings_are_kept(template, tmp_path, monkeypatch):
    root = tmp_path / "mine"
    put(root / ".gitignore", "!/notes/\n")
    put(
        root / ".dvc/config", "[core]\n    remote = store\n['remote \"store\"']\n    url = /store\n"
    )
    create_workspace(root)
    upgrade_workspace(root)
    assert (root / ".gitignore").read_text() == (template / ".gitignore").read_text() + "!/notes/\n"
    monkeypatch.chdir(root)
    with Repo() as repo:
        core = repo.config["core"]
    assert (core["remote"], core["analytics"], core["check_update"]) == ("store", False, False)


@pytest.mark.parametrize("name", ["params.yaml", "dvc.yaml", "stages/scan.py"])
def test_nothing_is_overwritten(template, tmp_path, name):
    root = tmp_path / "mine"
    put(root / name, "mine")
    with pytest.raises(UserError, match="--upgrade"):
        create_workspace(root)
    assert contents(root) == {root / name: b"mine"}


def test_running_again_changes_nothing(tmp_path):
    create_workspace(tmp_path)
    before = contents(tmp_path)
    create_workspace(tmp_path)
    assert upgrade_workspace(tmp_path) == []
    assert contents(tmp_path) == before


def test_upgrade_refreshes_the_pipeline_and_loses_nothing(template, tmp_path):
    root = tmp_path / "mine"
    create_workspace(root, {"seed": 5})
    settings = "# Ours.\n" + (root / "params.yaml").read_text()
    mine = {"params.yaml": settings, "stages/mine.py": "mine", "data/videos/a.mp4": "film"}
    for name, text in (mine | {"dvc.yaml": "edited"}).items():
        put(root / name, text)
    (template / "stages/old.py").unlink()
    put(template / "stages/scan.py", "newer")
    put(template / "flows/run.py", "new")
    put(template / "params.yaml", (template / "params.yaml").read_text() + "\nfresh: 1  # New.\n")

    (first,) = upgrade_workspace(root)
    put(root / "dvc.yaml", "edited again")
    (second,) = upgrade_workspace(root)

    assert (first.read_text(), second.read_text()) == ("edited", "edited again")
    assert not (root / "stages/old.py").exists()
    expected = mine | {
        "params.yaml": settings + "\nfresh: 1  # New.\n",
        "dvc.yaml": (template / "dvc.yaml").read_text(),
        "stages/scan.py": "newer",
        "flows/run.py": "new",
    }
    assert {name: (root / name).read_text() for name in expected} == expected


def test_mistakes_are_named(tmp_path):
    with pytest.raises(UserError, match="Leave out --upgrade"):
        upgrade_workspace(tmp_path)
    put(tmp_path / "params.yaml", "video: [")
    with pytest.raises(UserError, match="not valid YAML"):
        upgrade_workspace(tmp_path)
    with pytest.raises(UserError, match=r"Choose from: .*paper"):
        preset_settings("papper")


def test_the_paper_preset_is_valid_and_keeps_the_comments(tmp_path):
    create_workspace(tmp_path, preset_settings("paper"))
    assert read_params(tmp_path / "params.yaml") == make_params(**preset_settings("paper"))
    assert read_params(tmp_path / "params.yaml") != make_params()
    text = (tmp_path / "params.yaml").read_text()
    for line in (CHECKOUT / "params.yaml").read_text().splitlines():
        assert line.partition("#")[2] in text


def test_the_wheel_carries_every_pipeline_file():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    included = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    for top in {pattern.split("/")[0] for pattern in PIPELINE if any(CHECKOUT.glob(pattern))}:
        assert included[top] == f"surgphase/template/{top}"


@pytest.mark.parametrize("priors", ["true", "false"])
def test_an_upgrade_keeps_the_published_recipe(tmp_path, priors):
    (tmp_path / workspace.PARAMS).write_text(f"teacher:\n  priors: {priors}\n")
    upgrade_workspace(tmp_path)
    params = read_params(tmp_path / workspace.PARAMS)
    assert params.pretrain.fine_tune == (params.student.videos is None) == (priors == "false")


@pytest.mark.parametrize(
    ("old", "fps"),
    [
        ("video:\n  fps: 1.0  # Old.\n  size: 64\n", "auto"),
        ("video:\n  fps: 1.0\n", "auto"),
        ("video: {fps: 1.0, size: 64}\n", "auto"),
        ("video:\n  fps: 0.5\n", 0.5),
        ("video:\n  fps: 1.0\nteacher:\n  priors: false\n", 1),
    ],
)
@pytest.mark.parametrize("since", ["", "start_from: null\n\nembed:\n  coarse_to_fine: true\n\n"])
def test_an_upgrade_drops_retired_keys_and_old_defaults_once(tmp_path, capsys, since, old, fps):
    def rate():
        params = read_params(path)
        return "auto" if params.auto_fps else params.video.fps

    put(path := tmp_path / workspace.PARAMS, f"{since}{old}# Ours.\nseed: 3\n")
    put(retired := tmp_path / "work/cache/videos/id/key-10s-frames.arrow", "")
    put(kept := retired.with_name("key-frames.arrow"), "")
    upgrade_workspace(tmp_path)
    assert rate() == fps and "embed:" not in path.read_text() and "# Ours." in path.read_text()
    assert ("video.fps had the old default" in capsys.readouterr().out) == (fps == "auto")
    assert kept.exists() and not retired.exists()

    put(path, with_settings(path.read_text(), {"video": {"fps": 1.0}}))
    upgrade_workspace(tmp_path)
    assert rate() == 1


def test_an_upgrade_renews_the_teachers_defaults_and_keeps_what_was_chosen(tmp_path):
    teacher = "teacher:\n  restraint: 100.0\n  dropout: 0.4\n  steps: 20\n  learning_rate: 0.002\n"
    rest = "start_from: null\nvideo:\n  fps: 1.0\nembed:\n  coarse_to_fine: false\n"
    put(path := tmp_path / workspace.PARAMS, teacher + rest)
    with pytest.raises(UserError, match=r"teacher\.restraint: .*init --upgrade"):
        read_params(path)
    upgrade_workspace(tmp_path)
    params = read_params(path)
    assert params.teacher == make_params(teacher={"learning_rate": 0.002}).teacher
    assert (params.video.fps, params.auto_fps) == (1, False)
