"""Choosing a Prefect server, starting the workspace's own, and pointing this process at it."""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from flows import places
from surgphase.core.files import atomic, write_text
from surgphase.errors import UserError

LOOPBACK = "127.0.0.1"
STOP_SECONDS = 20

_ALWAYS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
    "PREFECT_LOGGING_MARKUP": "false",
    "PREFECT_CLIENT_MAX_RETRIES": "2",  # The default waits a minute a request for a lost server.
}


def join_server() -> bool:
    """Use the hospital's server, or else the one that `serve` runs. False if there is neither."""
    if url := places.hospital_url():
        os.environ.update(_ALWAYS)
        _check(url)
    elif url := places.served_url():
        _point_at(url)
    return bool(url)


@contextmanager
def any_server() -> Iterator[None]:
    """For one run. If no server is up, the workspace's own is started for that long."""
    with ExitStack() as stack:
        while not join_server():
            try:
                stack.enter_context(FileLock(places.DATABASE_LOCK, timeout=1))
            except Timeout:
                continue  # Another run has it, or `serve` is starting.
            stack.enter_context(_own_server(0))
            stack.callback(_send_records)
            break
        yield


@contextmanager
def lasting_server(port: int) -> Iterator[None]:
    """For `serve`: the hospital's server, or the workspace's own, which other runs then find."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(places.SERVE_LOCK, timeout=1))
        except Timeout:
            raise UserError("`python -m flows serve` is already running here.") from None
        places.ADDRESS.unlink(missing_ok=True)
        if not join_server():
            waiting = "Waiting for `python -m flows run` to end."
            stack.enter_context(places.turn(places.DATABASE_LOCK, lambda: print(waiting)))
            url = stack.enter_context(_own_server(port))
            write_text(places.ADDRESS, url)
            stack.callback(places.ADDRESS.unlink, missing_ok=True)
            ui = url.removesuffix("/api")
            print(f"The UI is at {ui}. Its password is in {places.PASSWORD}.", flush=True)
        yield


@contextmanager
def _own_server(port: int) -> Iterator[str]:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise UserError(
            f"port {port} cannot be used: {os.strerror(error.errno or 0)}. "
            "Choose another with --port."
        ) from None
    with listener:
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/api"
        _make_home()
        _point_at(url)
        with places.SERVER_LOG.open("w") as log:
            server = subprocess.Popen(
                [sys.executable, "-m", "flows.server", str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # After Ctrl-C it must still record how the runs ended.
            )
    try:
        try:
            _check(url, seconds=600)  # The request waits in the socket until the server is up.
        except UserError:
            raise UserError(f"Prefect's server did not start: see {places.SERVER_LOG}.") from None
        _close_abandoned_runs()
        yield url
    finally:
        try:
            server.communicate(timeout=STOP_SECONDS)  # It stops when its input closes.
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


def _make_home() -> None:
    places.HOME.mkdir(parents=True, exist_ok=True)
    places.HOME.chmod(0o700)
    if not places.PASSWORD.exists() or not _password():
        with atomic(places.PASSWORD) as partial:
            partial.touch(0o600)
            partial.write_text(f"admin:{secrets.token_urlsafe(24)}\n", encoding="utf-8")
    places.PASSWORD.chmod(0o600)


def _password() -> str:
    return places.PASSWORD.read_text(encoding="utf-8").strip()


def _point_at(url: str) -> None:
    """Settings meant for another server must not move the database or open this one."""
    for name in [name for name in os.environ if name.upper().startswith("PREFECT_")]:
        del os.environ[name]
    # Otherwise a proxy would be sent the password and the logs.
    direct = ",".join(filter(None, [os.getenv("no_proxy") or os.getenv("NO_PROXY"), LOOPBACK]))
    os.environ.update(
        _ALWAYS,
        no_proxy=direct,
        NO_PROXY=direct,
        PREFECT_HOME=str(places.HOME.resolve()),
        PREFECT_API_URL=url,
        PREFECT_API_AUTH_STRING=_password(),
    )


def _check(url: str, seconds: float = 20) -> None:
    from prefect.client.orchestration import get_client

    try:
        with get_client(httpx_settings={"timeout": seconds}, sync_client=True) as client:
            client.api_version()
    except Exception as error:  # Prefect passes on the errors of its HTTP and TLS libraries.
        raise UserError(
            f"the Prefect server at {url} cannot be used: {str(error).partition(chr(10))[0]}. "
            "Check PREFECT_API_URL and PREFECT_API_AUTH_STRING, or unset them."
        ) from None


def _close_abandoned_runs() -> None:
    """Runs that were going when the server last stopped can never report their end."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.states import Crashed

    going = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(going)):
            client.set_flow_run_state(run.id, Crashed(message="Its server stopped."), force=True)


def _send_records() -> None:
    """Prefect sends logs and tasks' states in the background. The server must not stop first."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=STOP_SECONDS)
    EventsWorker.drain_all(timeout=STOP_SECONDS)
