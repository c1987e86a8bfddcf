"""`surgphase annotate`."""

import secrets
import threading
import webbrowser
from typing import Annotated

import typer

from surgphase.core import workspace
from surgphase.core.files import scratch
lazy from surgphase.config.params import read_params
lazy from surgphase.editor.catalogue import Catalogue
lazy from surgphase.editor.server import LOOPBACK, create_app, listen, serve
lazy from surgphase.review.candidates import named


def annotate(
    video: Annotated[str | None, typer.Argument(help="Open this video, and not the list.")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="0 takes any free one.")
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
) -> None:
    """Annotate videos, and correct the model's labels, in a browser."""
    read_params()
    print("Looking through the workspace...", flush=True)

    catalogue, token = Catalogue(), secrets.token_urlsafe(24)
    snapshot = catalogue.snapshot()
    names = named([video] if video else [], snapshot.inventory.videos)
    fragment = "".join(f"#{key}" for key, each in snapshot.videos.items() if each.name in names)
    with listen(port) as listener, scratch(workspace.WORK) as partial:
        app = create_app(catalogue, token)
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/{token}/{fragment}"
        print(
            f"The editor is at {address}\nEach edit is saved at once. Ctrl-C ends it.", flush=True
        )
        if not no_browser:
            # Other users can read a browser's command line, so the token reaches it in a file.
            opener = workspace.WORK / "editor.html"
            partial.touch(0o600)
            partial.write_text(f'<meta http-equiv="refresh" content="0; url={address}">')
            partial.replace(opener)
            threading.Thread(
                target=webbrowser.open, args=[opener.resolve().as_uri()], daemon=True
            ).start()
        serve(app, listener)
