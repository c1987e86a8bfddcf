"""`python -m flows`. Prefect reads its settings on import, so it is imported once they are set."""

import signal
import sys
from typing import Annotated

import httpx
import typer

from flows.connection import any_server, lasting_server
from surgphase.config.params import read_params
from surgphase.errors import plain_errors

app = typer.Typer(
    help="Run the pipeline under Prefect.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def run(
    stages: Annotated[list[str] | None, typer.Argument(help="Stop after these stages.")] = None,
) -> None:
    """Run `dvc repro` once as a flow, with a task for each stage."""
    from flows.plan import read_plan

    read_params()
    read_plan(stages or [])
    with any_server():
        from flows.runs import pipeline

        try:
            state = pipeline(stages, settled_only=False, return_state=True)
        except httpx.HTTPError as error:
            sys.exit(f"error: Prefect's server failed ({error}). `dvc status` tells what is left.")
    if not state.is_completed():
        sys.exit(f"error: {state.message}")


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 4200,
) -> None:
    """Serve the UI and the deployments, and label new videos as they arrive."""
    settings = read_params().intake
    with lasting_server(port):
        from flows.service import run_service

        run_service(settings)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with plain_errors():
        app(prog_name="python -m flows")
