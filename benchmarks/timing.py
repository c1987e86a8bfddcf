"""Time rival implementations side by side."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import psutil


def race(
    baseline: Callable[[], object], ours: Callable[[], object], rounds: int, repeats: int = 1
) -> tuple[float, float]:
    """Median seconds a call of each, after a warm-up.

    They take turns, so that a busy machine slows both. A round times one call of `baseline` and
    the mean of `repeats` calls of `ours`.
    """
    baseline()
    ours()
    times = [(seconds(baseline), seconds(ours, repeats)) for _ in range(rounds)]
    return statistics.median(t for t, _ in times), statistics.median(t for _, t in times)


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def measure(
    *command: object, combine: Callable[..., int] = sum, **options: object
) -> tuple[float, float]:
    """A command's seconds, and the peak of its own and its children's megabytes, combined."""
    with TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        while process.poll() is None:
            with suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                family = [parent, *parent.children(recursive=True)]
                peak = max(peak, combine(each.memory_info().rss for each in family))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
        elapsed = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise SystemExit(log.read())
    return elapsed, peak / 1e6


def command(folder: Path | str, *words: object, **variables: str) -> tuple[float, float]:
    """`measure`, for one of this environment's programs, with the waiting that users get."""
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    others = {key: value for key, value in os.environ.items() if key != "OMP_WAIT_POLICY"}
    return measure(*words, cwd=folder, env=others | {"PATH": path} | variables)


def within(work: str, time: float, limit: float) -> bool:
    figure = f"{work}: {_spell(time)}, {time / limit:.2f}x its limit"
    return verdict(figure, time <= limit, f"{limit:g} s")


def report(work: str, baseline: float, ours: float, target: float) -> bool:
    """Print one comparison, and say whether the speed-up reaches `target`."""
    figure = f"{work}: {_spell(baseline)} -> {_spell(ours)}, {baseline / ours:.1f}x"
    return verdict(figure, baseline / ours >= target, f"{target:g}x")


def verdict(figure: str, met: bool, target: str) -> bool:
    print(f"{figure} (target {target}: {'met' if met else 'MISSED'})", flush=True)
    return met


def _spell(time: float) -> str:
    return f"{time:.1f} s" if time >= 1 else f"{time * 1e3:.3g} ms"
