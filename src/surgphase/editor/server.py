"""The editor's server. It answers only this machine, its own page, and who has its address."""

import secrets
import socket
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from surgphase.editor import audit
from surgphase.editor.api import routes
from surgphase.editor.catalogue import Catalogue, UnknownVideo
from surgphase.editor.footage import Footage
from surgphase.editor.marks import Conflict
from surgphase.editor.updating import Updater
from surgphase.editor.worklist import results
from surgphase.errors import UserError

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 2**23
_PACKAGE = Path(__file__).parents[1]
# Served under the same paths as they have on disk, so that imports mean the same to a type checker.
_FOLDERS = ("editor/page_files", "report/page_files")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # No picture or name stays on the browser's disk.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# The report states its own policy. In a sandbox, it cannot reach the editor's storage or API.
_RESULT_HEADERS = {
    "Content-Security-Policy": "sandbox allow-scripts allow-modals; frame-ancestors 'none'"
}
_FAULT = "the editor has met a fault of its own. The terminal that it runs in has the details."


class Guard:
    """The token is the first part of each path. A cookie would also go to other local servers."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host, token = headers.get("host", ""), scope["path"][1:].partition("/")[0]
        # Any port will do, since an SSH tunnel may have its own.
        if host.partition(":")[0] not in (LOOPBACK, "localhost"):
            return PlainTextResponse("the editor answers only at 127.0.0.1 or localhost.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("the editor answers only its own page.", 403)
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            return PlainTextResponse(
                "this is not the editor's present address. "
                "Open the one that `surgphase annotate` printed when it last started.",
                403,
            )
        size = int(headers.get("content-length", 0))
        if size > MAX_REQUEST_BYTES or "transfer-encoding" in headers:
            return PlainTextResponse("the request is too large, or does not state its size.", 413)
        return None


def create_app(catalogue: Catalogue, token: str) -> FastAPI:
    """For the workspace in the current folder."""
    footage, updater = Footage(), Updater()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        footage.start()
        yield
        footage.close()
        updater.close()

    app = FastAPI(
        openapi_url=None,
        lifespan=lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Guard, token=token)
    app.include_router(routes(catalogue, footage, updater), prefix=f"/{token}/api")
    app.include_router(audit.routes(catalogue), prefix=f"/{token}/api")
    for folder in _FOLDERS:
        app.mount(f"/{token}/{folder}", StaticFiles(directory=_PACKAGE / folder))
    for kind in (UserError, OSError, Conflict, RequestValidationError, Exception):
        app.add_exception_handler(kind, _explain)

    @app.get(f"/{token}/")
    def page() -> FileResponse:
        return FileResponse(_PACKAGE / _FOLDERS[0] / "index.html")

    @app.get(f"/{token}/audit")
    def audit_page() -> FileResponse:
        return FileResponse(_PACKAGE / _FOLDERS[0] / "audit.html")

    @app.get(f"/{token}/results/{{name}}")
    def result(name: str) -> FileResponse:
        if (path := results().get(name)) is None:
            raise UnknownVideo("there is no such result. Update the archive first.")
        download = None if path.suffix == ".html" else name
        return FileResponse(path, filename=download, headers=_RESULT_HEADERS)

    return app


def _explain(_: Request, error: Exception) -> Response:
    """What is no mistake of a user's is also raised again, and so reaches the terminal."""
    match error:
        case RequestValidationError():
            fields = ", ".join(dict.fromkeys(str(each["loc"][-1]) for each in error.errors()[:5]))
            status, text = 422, f"the page sent an unusable {fields}. Reload it, and try again."
        case Conflict():
            status, text = 409, "someone else has changed this stretch."
        case UserError():
            status, text = 404 if isinstance(error, UnknownVideo) else 400, str(error)
        case OSError(strerror=str(reason), filename=file):
            status, text = 500, f"{file or 'a file'} cannot be used: {reason.lower()}."
        case _:
            status, text = 500, str(error) if isinstance(error, OSError) else _FAULT
    return PlainTextResponse(text, status)


def listen(port: int | None) -> socket.socket:
    """A workspace has a usual port, since a browser keeps unsaved edits under the port."""
    if port is None:
        with suppress(OSError):
            usual = 20000 + zlib.crc32(bytes(Path.cwd())) % 10000
            return socket.create_server((LOOPBACK, usual))
    try:
        return socket.create_server((LOOPBACK, port or 0))
    except OSError as error:
        raise UserError(f"port {port} cannot be used ({error.strerror}). Name another.") from None


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Until it is interrupted. Requests are not logged, since their paths hold the token."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    settings = uvicorn.Config(
        app, log_level="error", ws="none", proxy_headers=False, timeout_graceful_shutdown=3
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(settings).run([listener])
