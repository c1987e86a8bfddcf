"""`surgphase init`, `check`, `confirm`, `purge`, `recover` and `demo`."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from surgphase.cli.printing import say
from surgphase.core import workspace
from surgphase.errors import UserError
lazy from surgphase.admin import purge as purging
lazy from surgphase.admin import recovery
lazy from surgphase.admin.scaffold import (
    create_from_bundle,
    create_workspace,
    preset_settings,
    upgrade_workspace,
)
lazy from surgphase.admin.synthetic import write_archive
lazy from surgphase.archive import inventory, preflight
lazy from surgphase.archive.inventory import inspect_data
lazy from surgphase.config.params import read_params
lazy from surgphase.inference.bundle import Bundle

LIGHT_SETTINGS = {"video": {"fps": 1.0, "size": 96}, "pretrain": {"backbone": "resnet18.a1_in1k"}}
# Synthetic operations must never join a real archive, so the demo uses only a folder that it made.
MARKER = ".synthetic"

RESULTS = {
    workspace.LABELS: "phase labels for every operation",
    workspace.SEGMENTS: "the same in one table",
    workspace.METRICS: "scores on the test operations",
    workspace.MODEL: "the model, for `surgphase predict`",
}


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The workspace's folder.")],
    preset: Annotated[
        str | None, typer.Option(help="Start from these settings: paper is the published model.")
    ] = None,
    bundle: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="BUNDLE", help="Start from another's model, in this folder."
        ),
    ] = None,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Refresh the pipeline, keeping data and settings.")
    ] = False,
) -> None:
    """Make a workspace, with git and DVC set up."""
    if upgrade and preset:
        raise UserError("--upgrade keeps your settings. Use --preset in a new folder instead.")
    if bundle and (upgrade or preset):
        raise UserError("--from makes a new workspace with the model's settings. Give it alone.")
    if bundle:
        create_from_bundle(folder, model := Bundle(bundle))
        say(
            f"Made the workspace {folder}, with a copy of this model in {workspace.BASE_MODEL}:",
            *(f"  {title}: {fact}" for title, fact in model.card.facts().items()),
            f"  Phases: {', '.join(model.phases)}",
            "In that folder:",
            f"  1. Put recordings in {workspace.VIDEOS}. Annotations are optional.",
            "  2. Run `surgphase check`, then `dvc repro`.",
        )
        return
    if upgrade:
        for path in upgrade_workspace(folder):
            print(f"{path.with_suffix('')} had been edited. Your version is now {path}.")
        print(f"The workspace {folder} is up to date.")
        return
    create_workspace(folder, preset_settings(preset) if preset else None)
    print(
        f"Made the workspace {folder}. In that folder:\n"
        f"  1. Put recordings in {workspace.VIDEOS}, and annotations in {workspace.ANNOTATIONS}.\n"
        f"  2. List your procedure's phases in {workspace.PARAMS}.\n"
        "  3. Run `surgphase annotate` or, if you have annotations, `surgphase check` and "
        "`dvc repro`."
    )


def check(
    boundaries: Annotated[
        bool, typer.Option("--boundaries", help="Also list each annotation as it was read.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print what was found as JSON.")] = False,
) -> None:
    """Say what the pipeline will make of data/, before it starts. Exits with 1 on a problem."""
    params = read_params()
    found = inspect_data(params)
    lines, stops = preflight.preflight(found, params)
    if as_json:
        print(preflight.as_json(found, stops))
    else:
        say(*(preflight.boundaries(found.videos) if boundaries else ()), *lines)
    if stops or found.problems:
        raise typer.Exit(1)


def confirm(
    videos: Annotated[list[str], typer.Argument(metavar="VIDEO...", help="Their names.")],
) -> None:
    """Accept recordings that have replaced others, with the annotations of those."""
    inventory.confirm(read_params(), videos)
    print("Confirmed. Go on with `dvc repro`.")


def purge(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Remove the pictures, features and labels of videos that were deleted from data/videos/."""
    videos = purging.purge(read_params(), dry_run=dry_run)
    for name in videos:
        print(name if name.isprintable() else ascii(name))
    if not videos:
        print("No deleted video has left anything to purge.")
    elif dry_run:
        print(f"{len(videos)} deleted videos would be purged.")
    else:
        print(
            f"{len(videos)} deleted videos were purged. Run `dvc repro`, if you have not since "
            "deleting them, to write the scores and the report again, and to drop their names "
            "from the lists in outputs/ and work/.\n"
            "Not touched: DVC remotes, trained weights, backups, and your own files in data/."
        )


def recover() -> None:
    """Mend DVC's lock files, if `dvc repro` refuses to start after a crash or a full disk."""
    read_params()
    if broken := recovery.recover():
        print(f"dvc.lock could not be read, and is now {broken}.")
    print("Go on with `dvc repro`.")


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder for the demo.")],
) -> None:
    """Run the whole pipeline on synthetic operations, in a workspace of their own."""
    if not (folder / MARKER).exists() and any(folder.glob("*")):
        raise UserError(f"{folder} holds other files. Name a new or empty folder for the demo.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    if (folder / workspace.PARAMS).exists():
        upgrade_workspace(folder)
    else:
        create_workspace(folder, LIGHT_SETTINGS)
    write_archive(folder, read_params(folder / workspace.PARAMS).phases, untrimmed=True)

    # The stages call `python`, which must be this one even if its environment is not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    repro = [sys.executable, "-m", "dvc", "repro"]
    if subprocess.run(repro, cwd=folder, env=os.environ | {"PATH": path}).returncode:
        raise UserError(f"`dvc repro` failed in {folder}. Its messages are above.")
    print("\nThe results, on synthetic operations:")
    for result, meaning in RESULTS.items():
        print(f"  {folder / result}: {meaning}")
    report = (folder / workspace.REPORT).resolve().as_uri()
    print(f"\nStart with the report, in a browser:\n  {report}")
