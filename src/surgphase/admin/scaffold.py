"""Making a workspace from the template, and bringing one up to date."""

import json
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dvc.config import Config  # type: ignore[import-untyped]
from dvc.exceptions import DvcException  # type: ignore[import-untyped]
from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML

from surgphase.admin.upgrading import remove_retired_files, upgraded_settings
from surgphase.config.editing import with_settings
from surgphase.config.params import YAML_ERRORS
from surgphase.core import workspace
from surgphase.core.files import first_free, write_text
from surgphase.core.hashing import digest
from surgphase.errors import UserError
from surgphase.inference.bundle import INDEX, SEEN_AS, Bundle

PIPELINE = ("dvc.yaml", "stages/*.py", "flows/*.py", "flows/*.sh")
IGNORE_FILES = (".gitignore", ".dvcignore")
_OUR_LINES = re.compile(r"^# surgphase: begin.*?^# surgphase: end\n?", re.DOTALL | re.MULTILINE)


def preset_settings(name: str) -> dict[str, Any]:
    presets = {path.stem: path for path in (workspace.TEMPLATE / "presets").glob("*.yaml")}
    if name not in presets:
        raise UserError(f"there is no preset {name!r}. Choose from: {', '.join(sorted(presets))}.")
    return dict(YAML().load(presets[name]))


def create_workspace(root: Path, settings: Mapping[str, Any] | None = None) -> None:
    """Make `root` a workspace, with `settings` laid over the default ones."""
    params = _text(workspace.TEMPLATE / workspace.PARAMS)
    files = _pipeline_files()
    files[workspace.PARAMS.name] = with_settings(params, settings) if settings else params
    for name, text in files.items():
        if (root / name).exists() and _text(root / name) != text:
            raise UserError(
                f"{root / name} exists already. Choose another folder, or refresh this one with "
                "`surgphase init --upgrade`, which keeps its data and settings."
            )
    _set_up(root)
    write_text(root / workspace.PARAMS, files[workspace.PARAMS.name])
    _install_pipeline(root)


def create_from_bundle(root: Path, bundle: Bundle) -> None:
    """Make `root` a workspace that starts from a copy of another's model."""
    bundle.files("teacher")
    bundle.vet()
    card, copy = bundle.card, root / workspace.BASE_MODEL
    if (copy / INDEX).exists() and Bundle(copy).identity != bundle.identity:
        raise UserError(f"{copy} holds another model already. Choose another folder.")
    settings = {
        "phases": bundle.phases,
        "start_from": workspace.BASE_MODEL.as_posix(),
        "card": {"procedure": card.procedure},
        "video": bundle.video.model_dump(include=set(SEEN_AS) - {"fps"}),
        "pretrain": {"backbone": card.backbone},
    }
    create_workspace(root, settings)
    bundle.copy_to(copy)


def upgrade_workspace(root: Path) -> list[Path]:
    """Refresh the pipeline files and the settings' keys. Returns where edited files were put."""
    path = root / workspace.PARAMS
    if not path.is_file():
        raise UserError(f"there is no {path} to upgrade. Leave out --upgrade to make a workspace.")
    try:
        params, notes = upgraded_settings(_text(path), _text(workspace.TEMPLATE / workspace.PARAMS))
    except YAML_ERRORS as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    _set_up(root)
    _update(path, params)
    for note in notes:
        print(f"{path}: {note}")
    remove_retired_files(root)
    return _install_pipeline(root)


def _set_up(root: Path) -> None:
    """Folders, git and DVC. `dvc init` would only write the same config, and report its use."""
    if not shutil.which("git"):
        raise UserError("git is not installed, and a workspace needs it. Install it and try again.")
    root.mkdir(parents=True, exist_ok=True)
    for name in IGNORE_FILES:
        theirs = _OUR_LINES.sub("", _text(root / name)) if (root / name).exists() else ""
        ours = "".join(_OUR_LINES.findall(_text(workspace.TEMPLATE / name)))
        _update(root / name, ours + theirs)
    for folder in (workspace.VIDEOS, workspace.ANNOTATIONS):
        if not (root / folder).is_symlink():
            (root / folder).mkdir(parents=True, exist_ok=True)
    if not (root / ".git").exists():
        git = subprocess.run(["git", "init"], cwd=root, capture_output=True, text=True)
        if git.returncode:
            raise UserError(f"git could not make a repository in {root}: {git.stderr.strip()}")
    _configure_dvc(root / ".dvc")
    localise(root)


def localise(root: Path) -> None:
    """Note, outside git, what holds only in this place: the Python, and DVC's site cache.

    The latter needs a full path, because a temporary experiment opens it from two folders.
    """
    root = root.resolve()
    write_text(root / workspace.WHEREABOUTS, workspace.whereabouts(root))
    config = Config(str(root / ".dvc"))
    if Path(config["core"].get("site_cache_dir", "")).name == workspace.SITE_CACHE.name:
        with config.edit("local") as local:
            local["core"]["site_cache_dir"] = str(root / workspace.SITE_CACHE)


def _configure_dvc(folder: Path) -> None:
    ours = Config(str(workspace.TEMPLATE / ".dvc")).load_one("repo")["core"]
    try:
        with Config(str(folder)).edit() as config:
            config["core"] = ours | config["core"]
    except DvcException as error:
        raise UserError(f"mend {folder / 'config'}: {error}") from None


def _install_pipeline(root: Path) -> list[Path]:
    files = _pipeline_files()
    installed = _read_record(root / workspace.INSTALLED)
    set_aside = []
    for name in sorted(files.keys() | (installed.keys() & _pipeline_names(root))):
        path = root / name
        if path.exists() and _text(path) != files.get(name):
            if digest([_text(path)]) == installed.get(name):
                path.unlink()
            else:
                set_aside.append(path.rename(first_free(path, "{name}.edited{n}")))
        if name in files:
            _update(path, files[name])
    record = {name: digest([text]) for name, text in files.items()}
    _update(root / workspace.INSTALLED, json.dumps(record, indent=2, sort_keys=True) + "\n")
    return set_aside


def _read_record(path: Path) -> dict[str, str]:
    try:
        return TypeAdapter(dict[str, str]).validate_json(path.read_bytes())
    except FileNotFoundError, ValidationError:
        return {}  # Every file that differs then counts as edited, so nothing is lost.


def _pipeline_files() -> dict[str, str]:
    return {name: _text(workspace.TEMPLATE / name) for name in _pipeline_names(workspace.TEMPLATE)}


def _pipeline_names(root: Path) -> set[str]:
    return {path.relative_to(root).as_posix() for each in PIPELINE for path in root.glob(each)}


def _update(path: Path, text: str) -> None:
    if not path.exists() or _text(path) != text:
        write_text(path, text)


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8 and try again.") from None
