"""`surgphase`."""

import typer

from surgphase.cli.admin import check, confirm, demo, init, purge, recover
from surgphase.cli.annotate import annotate
from surgphase.cli.audit import audit
from surgphase.cli.cut import cut
from surgphase.cli.inference import live, predict
from surgphase.cli.review import review
from surgphase.cli.score import score
from surgphase.cli.study import study
from surgphase.core.processes import prepare_process
from surgphase.errors import plain_errors

app = typer.Typer(
    help="Surgical phase labels from a few annotated operations, and a model that runs live.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(init)
app.command()(check)
app.command()(confirm)
app.command()(annotate)
app.command()(audit)
app.command()(cut)
app.command()(purge)
app.command()(recover)
app.command()(predict)
app.command()(live)
app.command()(score)
app.command()(study)
app.add_typer(review, name="review")
app.command()(demo)


def main() -> None:
    prepare_process()
    with plain_errors():
        app()
