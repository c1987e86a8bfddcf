"""`surgphase review`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from surgphase.cli.cut import KeepText
from surgphase.cli.printing import say, wrapped
from surgphase.core import workspace
from surgphase.errors import UserError
lazy from surgphase.config.params import read_params
lazy from surgphase.core.timeline import Stretch, clock
lazy from surgphase.pipeline.manifests import LABELLED
lazy from surgphase.review import folder
lazy from surgphase.review.candidates import current, sound_inventory, suggestions
lazy from surgphase.review.exporting import export
lazy from surgphase.review.importing import import_reviews

review = typer.Typer(
    help="Find the labels most worth checking, check them, and learn from the result.",
    no_args_is_help=True,
)

Count = Annotated[int, typer.Option("--count", "-n", min=1, help="How many videos.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

DOUBTS_SHOWN = 3
INDENT = "   "


@review.command("next")
def next_videos(count: Count = 5, as_json: Json = False) -> None:
    """Rank the videos most worth annotating, with their most doubtful stretches."""
    params = read_params()
    labelled = current(*sound_inventory(params), params, gaps=True)
    ranked = suggestions(labelled, params.seed)
    worthwhile = [each for each in ranked if each.action != "look"]
    unfamiliar = [each for each in ranked if each.action == "look"]
    if as_json:
        print(json.dumps([asdict(each) for each in (*worthwhile[:count], *unfamiliar)], indent=2))
        return
    for number, each in enumerate(worthwhile[:count], 1):
        say(f"{number}. {each.name}", *wrapped(each.reason, INDENT))
        for doubt in each.doubts[:DOUBTS_SHOWN]:
            stretch = f"{Stretch(doubt.start, doubt.end)}, {doubt.chance:.0%} wrong"
            say(*wrapped(f"{stretch}: {doubt.reason}", f"{INDENT}- "))
    if worthwhile[count:]:
        say(f"And {len(worthwhile) - count} more: raise --count to see them.")
    for each in unfamiliar[:count]:
        say(f"Not ranked: {each.name}", *wrapped(each.reason, INDENT))
    if unfamiliar[count:]:
        say(f"And {len(unfamiliar) - count} more unfamiliar videos.")
    first_round = worthwhile and not LABELLED.path.exists()
    if not first_round and any(not each.timeline.stated for each in labelled):
        say(f"Some videos have no labels yet. Run `dvc repro`, or see {workspace.PROBLEMS}.")
    elif not ranked:
        say("Nothing is left to review.")
    if worthwhile:
        say("`surgphase review export` prepares these for Label Studio and ELAN.")


@review.command("export")
def export_videos(
    videos: Annotated[
        list[str] | None, typer.Argument(help="Names. Without any, those that `next` ranks first.")
    ] = None,
    count: Count = 5,
    blur: Annotated[bool, typer.Option(help="Blur outside views. Marks always apply.")] = True,
    keep_text: KeepText = False,
    as_json: Json = False,
) -> None:
    """Write a Label Studio project, ELAN files and WebVTT to review/."""
    result = export(read_params(), videos or [], count, blur=blur, keep_text=keep_text)
    if as_json:
        print(json.dumps(asdict(result), indent=2, default=str))
    elif result.videos:
        say(f"Round {result.round}")
        for each in result.videos:
            task = "correct the labels" if each.prelabelled else "annotate from scratch"
            kept = ", beside an ELAN file that was edited" * (each.elan.stem != each.copy.stem)
            say(f"{each.name}: {task}{kept}", f"{INDENT}{each.elan}")
            if each.blurred:
                more = " --no-blur shows more." * blur
                say(f"{INDENT}{clock(round(each.blurred))} is blurred.{more}")
        say(
            "",
            "In ELAN: correct a file above, save it, and run `surgphase review import`.",
            "",
            "In Label Studio, installed on its own (`pipx install label-studio`):",
            f"  1. Run `sh {folder.START}`, log in as it says, and open",
            "     `surgphase`.",
            "  2. The first time, in Settings > Cloud Storage, add a Local Files source.",
            "     Save it without syncing. Its path is",
            f"     {folder.VIDEOS.resolve()}",
            f"  3. Import {folder.TASKS}.",
            "  4. Correct or confirm each task, and submit it.",
            "  5. Export as JSON, and run `surgphase review import FILE`.",
            "",
            f"Only what you change or confirm is kept. {folder.VIDEOS} holds patient pictures.",
        )
    _end([] if as_json else result.faults, failed=bool(result.faults))


@review.command("import")
def import_files(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="JSON or .eaf files. Without any, the edited ELAN files in review/."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let the review win where an annotation differs.")
    ] = False,
    annotator: Annotated[
        str | None, typer.Option(help="Take only this Label Studio user's work, by number.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Store in data/labels/ what the reviewer changed or confirmed."""
    params = read_params()
    if not (paths := files or folder.edited_files()):
        raise UserError(
            f"no ELAN file in {folder.VIDEOS} was edited. Name Label Studio's export, or the "
            "ELAN file if it was saved elsewhere."
        )
    result = import_reviews(params, paths, overwrite=overwrite, annotator=annotator)
    faults = result.faults + [f"{v.name}: {fault}" for v in result.videos for fault in v.faults]
    if as_json:
        print(json.dumps(asdict(result), indent=2, default=str))
    else:
        for video in result.videos:
            stored = [f"Stored {clock(video.seconds)} in {video.file}."] if video.file else []
            lines = [line for text in (*stored, *video.notes) for line in wrapped(text, INDENT)]
            if lines:
                say(video.name, *lines)
        if result.missing:
            say("Exported, but not submitted or saved in these files:")
            say(*(f"{INDENT}{each}" for each in result.missing))
        if any(video.file for video in result.videos):
            say("Run `dvc repro` to take in these labels.")
    _end([] if as_json else faults, failed=bool(faults))


def _end(faults: list[str], *, failed: bool) -> None:
    say(*(line for fault in faults for line in wrapped(fault, "error: ")), error=True)
    if failed:
        raise typer.Exit(1)
