"""A run of DVC as Prefect's tasks: one a stage, with its state, log and progress."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from prefect import State, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled, Completed, Failed

from flows.artifacts import ProgressBar, publish_problems, publish_scores, read_problems
from flows.plan import Plan
from flows.transcript import Transcript
from surgphase.core import progress as run_log
from surgphase.core import workspace

STOPS = (KeyboardInterrupt, TerminationSignal)  # Prefect would log either as a crash.
MOST_LOGGED = 100
_DRAWN_BAR = re.compile(r" [━╸╺]+ +\d+% [-:\d]+$")


def show(plan: Plan, lines: Iterator[str], failure: Callable[[], str | None]) -> State[Any]:
    """Follow DVC's output inside a flow, and return its state. `failure` is asked at the end."""
    transcript = Transcript(lines)
    states: dict[str, State[Any]] = {}
    stops: list[BaseException] = []

    def add(name: str, body: Callable[[], State[Any]]) -> None:
        upstream = plan.upstream.get(name, [])
        for each in upstream:
            if each not in states:  # DVC went past it.
                add(each, _cached)
        stage = task(name=name, task_run_name=name, cache_policy=NO_CACHE)(body)
        states[name] = stage(wait_for=[states[each] for each in upstream], return_state=True)

    def watch() -> State[Any]:
        news = transcript.next
        assert news
        try:
            relay(transcript.section())
        except STOPS as stop:
            stops.append(stop)
            return Cancelled()
        if news.stage in transcript.failed:
            return Failed(message="Its log says why.")
        if news.kind == "cached":
            return _cached()
        if not transcript.next and (reason := failure()):
            return Failed(message=reason)
        return Completed()

    relay(transcript.section())
    while news := transcript.next:
        add(news.stage, watch)
        if stops:
            raise stops[0]
        if transcript.next is news:  # Prefect did not start the task.
            relay(transcript.section())

    reason = failure()
    problems = read_problems()
    publish_problems(problems)
    log_each(logging.WARNING, [f"{each.file}: {each.problem}" for each in problems])
    if transcript.failed:
        return Failed(message=f"the stage {transcript.failed[0]} failed. Its log says why.")
    if reason:
        return Failed(message=reason)
    for name in plan.upstream:
        if name not in states:
            add(name, _cached)
    if workspace.METRICS in plan.outputs:
        publish_scores()
    cached = sum(state.name == "Cached" for state in states.values())
    message = f"{len(states) - cached} stages ran, {cached} cached."
    if problems:
        message += f" Problems with files: {len(problems)}, named in the log."
    return Completed(name="Completed with problems" if problems else "Completed", message=message)


def log_each(level: int, lines: Sequence[str]) -> None:
    logger = get_run_logger()
    for line in lines[:MOST_LOGGED]:
        logger.log(level, "%s", line)
    if lines[MOST_LOGGED:]:
        logger.log(level, "And %d more.", len(lines) - MOST_LOGGED)


def relay(lines: Iterable[str]) -> None:
    """Pass output on to the log and the progress bar of the current task or flow."""
    logger, bar = get_run_logger(), ProgressBar()
    for line in lines:
        if progress := run_log.parse_progress(line):
            bar.update(*progress)
        elif not _DRAWN_BAR.search(line):
            error = line.lower().startswith("error:")
            logger.log(logging.ERROR if error else logging.INFO, "%s", line)
    bar.flush()


def _cached() -> State[Any]:
    return Completed(name="Cached", message="DVC had its results already.")
