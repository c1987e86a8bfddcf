"""`surgphase cut`."""

from pathlib import Path
from typing import Annotated

import typer

from surgphase.cli.printing import say, wrapped
lazy from surgphase.clips import cutting
lazy from surgphase.clips.pseudonyms import PSEUDONYMS
lazy from surgphase.config.params import read_params
lazy from surgphase.core.timeline import clock

ADVICE = (
    "Look at each contact sheet before you share its clip. If one shows a name, a face or the "
    "theatre, open that video with `surgphase annotate`, press M to mask a place or H to hide a "
    "moment, and cut it again. The sheets give the recording's times."
)


def _flag(text: str, name: str) -> object:
    return typer.Option(name, help=text)


KeepText = Annotated[
    bool, _flag("Leave margins and still lettering, as a fixed camera may need.", "--keep-text")
]


def cut(
    out: Annotated[Path, typer.Option(help="The folder for the clips.", metavar="DIR")],
    videos: Annotated[list[str] | None, typer.Argument(help="Names. Without any, all.")] = None,
    phase: Annotated[
        str | None, typer.Option(help="Only this phase, with margins.", metavar="NAME")
    ] = None,
    wide: Annotated[bool, _flag("All that may belong to the phase.", "--wide")] = False,
    reel: Annotated[bool, _flag("One video of the phase in all operations.", "--reel")] = False,
    preview: Annotated[bool, _flag("Only the contact sheets.", "--preview")] = False,
    keep_text: KeepText = False,
) -> None:
    """Write whole operations with chapters, or one phase of each, as MP4s under pseudonyms.

    Outside views are blurred, and burnt-in text is blacked out. Each clip gets a contact sheet.
    """
    count, failed = 0, False
    choices = cutting.Choices(phase, wide, reel, preview, keep_text)
    for each in cutting.cut(read_params(), videos or [], out, choices):
        if isinstance(each, cutting.Clip):
            seconds, blurred = (
                clock(round(s)) for s in (each.excerpt.seconds, each.excerpt.blurred)
            )
            facts = ", ".join([seconds, f"{blurred} of it blurred", *each.case.flags])
            say(f"{each.video}: {each.sheet if preview else each.path} ({facts})")
            count += 1
        else:
            lead = "error: " * each.failed
            say(*wrapped(f"{each.video} is not cut: {each.reason}", lead), error=each.failed)
            failed |= each.failed
    if count:
        say("", f"The contact sheets are the JPEG files in {out}.", *wrapped(ADVICE, ""))
        say(f"The key to the names is {PSEUDONYMS}.")
    if failed:
        raise typer.Exit(1)
