"""`surgphase audit`."""

from typing import Annotated

import typer

from surgphase.cli.printing import say, wrapped
from surgphase.core import workspace
lazy from surgphase.audit import storing
lazy from surgphase.config.params import read_params

USUAL = 100


def audit(
    moments: Annotated[int | None, typer.Option(min=0, help="Moments to judge.")] = None,
    operations: Annotated[int | None, typer.Option(min=0, help="Operations to annotate.")] = None,
) -> None:
    """Draw a random sample of the machine's labels for a person to judge blind.

    With no option it says how the audit stands, and draws 100 moments if there are none.
    """
    params = read_params()
    if moments is None and operations is None:
        moments = 0 if storing.standing(params).design.audit.moments else USUAL
    if moments or operations:
        added = storing.draw(params, moments or 0, operations or 0)
        counts = f"{len(added.moments)} moments and {len(added.operations)} operations"
        say(f"Added {counts} to {workspace.AUDIT}.")
    now = storing.standing(params)
    figure = [f"{now.estimate} {now.estimate.note}"] if now.estimate else []
    say(*(line for each in (*now.progress.sentences(), *figure) for line in wrapped(each)))
    say("Answer under Audit in `surgphase annotate`. `dvc repro` then updates the report.")
