"""Where jobs run: on this machine, or on Dask workers that see the same workspace."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from surgphase.config.sections import ClusterSettings
from surgphase.core import workspace
from surgphase.core.hashing import library_hash
from surgphase.errors import UserError

CONNECT_SECONDS = 30
# The current folder and torch's random numbers belong to the whole process.
_ONE_AT_A_TIME = threading.Lock()


@contextlib.contextmanager
def executor(cluster: ClusterSettings | None, threads: int = 1) -> Iterator[Executor]:
    """Dask's if there is an address, or else this many threads. Use its `map`.

    A job is a module's function with small arguments. It must be safe to run twice, as it is when
    a worker is lost.
    """
    pool: Executor
    if cluster and cluster.address:
        pool = _Workers(cluster)
    else:
        pool = ThreadPoolExecutor(threads) if threads > 1 else _Here()
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


class _Here(Executor):
    """In the caller's thread, where Ctrl-C stops a job at once."""

    def map[T](self, fn: Callable[..., T], *iterables: Iterable[Any], **_: Any) -> Iterator[T]:
        return map(fn, *iterables, strict=False)


class _Workers(Executor):
    def __init__(self, cluster: ClusterSettings) -> None:
        self._cluster, self._client = cluster, _connect(cluster)
        self._dask = self._client.get_executor(pure=False)

    def submit[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        job = _Job(Path.cwd(), library_hash(), fn, args, kwargs)
        future: Future[T] = self._dask.submit(_run, job)
        return future

    def map[T](self, fn: Callable[..., T], *iterables: Iterable[Any], **_: Any) -> Iterator[T]:
        futures = [self.submit(fn, *each) for each in zip(*iterables, strict=False)]
        return (self._result(future) for future in futures)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._client.close()  # The scheduler drops the jobs of a client that has gone.

    def _result[T](self, future: Future[T]) -> T:
        from distributed import KilledWorker

        address, staffed = self._cluster.address, time.monotonic()
        while not wait([future], timeout=1).done:
            if self._workers():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > self._cluster.wait_seconds:
                raise _trouble(f"{address} has had no worker for cluster.wait_seconds. Start some")
        try:
            return future.result()
        except CancelledError:
            raise _trouble(f"the scheduler at {address} was lost. Start it again") from None
        except KilledWorker:
            raise _trouble("one job ended several workers. Give them more memory") from None

    def _workers(self) -> int:
        try:
            return len(self._client.nthreads())
        except Exception:  # Dask raises a plain Exception once its client has closed.
            raise CancelledError from None


class _Job:
    """Opaque to Dask, which would look for its own tasks and keys inside plain arguments."""

    def __init__(
        self, root: Path, version: str, fn: Callable[..., Any], args: Any, kwargs: Any
    ) -> None:
        self.root, self.version = root, version
        self.fn, self.args, self.kwargs = fn, args, kwargs


def _run(job: _Job) -> Any:
    if library_hash() != job.version:
        raise _trouble("a worker runs another version of surgphase. Install this one, restart it")
    if not (job.root / workspace.PARAMS).is_file():
        raise _trouble(f"a worker cannot see {job.root}. Mount it there under the same path")
    with _ONE_AT_A_TIME, contextlib.chdir(job.root):
        return job.fn(*job.args, **job.kwargs)


def _connect(cluster: ClusterSettings) -> Any:
    try:
        from distributed import Client, Security
    except ImportError:
        raise _trouble("Dask is not installed. Run `pip install 'surgphase[cluster]'`") from None

    security = None
    if str(cluster.address).startswith("tls://"):
        paths = {name: getattr(cluster, name) for name in ("tls_ca_file", "tls_cert", "tls_key")}
        for name, path in paths.items():
            if path and not path.expanduser().is_file():
                raise UserError(f"cluster.{name}: there is no file {path}. Mend it in params.yaml.")
        ca, cert, key = (path and str(path.expanduser()) for path in paths.values())
        security = Security(True, tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key)
    try:
        timeout = min(CONNECT_SECONDS, cluster.wait_seconds)
        return Client(cluster.address, security=security, timeout=timeout, set_as_default=False)
    except OSError as error:
        cause = error.__cause__ or error
        raise _trouble(
            f"cannot connect to {cluster.address} ({cause}). Check the scheduler and the TLS files"
        ) from None


def _trouble(text: str) -> UserError:
    return UserError(f"cluster.address: {text} and run again, or set it to null to work here.")
