"""`surgphase cut`."""

from pathlib import Path
from typing import Annotated

import typer

from surgphase.cli.printing import say, wrapped
lazy from surgphase.clips import cutting
lazy from surgphase.clips.pseudonyms import PSEUDONYMS
lazy from surgphase.config.params import read_params
lazy from surgphase.core.timeline import clock

WARNING = (
    "The clips have no sound or metadata, and the outside views that were found are blurred. Text "
    "that is burnt into the picture, such as a name or a date, is still there, and an outside view "
    "can be missed. Watch a clip before you share it."
)


def cut(
    out: Annotated[Path, typer.Option(help="The folder for the clips.", metavar="DIR")],
    videos: Annotated[list[str] | None, typer.Argument(help="Names. Without any, all.")] = None,
    phase: Annotated[
        str | None, typer.Option(help="Only this phase, with margins.", metavar="NAME")
    ] = None,
) -> None:
    """Write whole operations with chapters, or one phase of each, as MP4s under pseudonyms.

    Outside views are blurred. Text that is burnt into the picture stays.
    """
    count, failed = 0, False
    for each in cutting.cut(read_params(), videos or [], out, phase):
        if isinstance(each, cutting.Clip):
            lengths = [clock(round(each.seconds)), f"{clock(round(each.blurred))} of it blurred"]
            say(f"{each.video}: {each.path} ({', '.join([*lengths, *each.case.flags])})")
            count += 1
        else:
            lead = "error: " * each.failed
            say(*wrapped(f"{each.video} is not cut: {each.reason}", lead), error=each.failed)
            failed |= each.failed
    if count:
        say("", *wrapped(WARNING, ""), f"The key to their names is {PSEUDONYMS}.")
    if failed:
        raise typer.Exit(1)
