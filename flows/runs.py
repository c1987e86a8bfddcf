"""The flows. Only one of them works at a time, and none while a plain `dvc repro` does.

Each run of the pipeline is one `dvc repro`. DVC lets go of its repository lock while a command
runs, but keeps that stage's paths locked. Every stage reads a file that the first stage writes, so
a second `dvc repro` is refused before it touches anything. A DVC process a stage would leave gaps.
"""

import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from prefect import State, flow, get_run_logger
from prefect.states import Cancelled, Completed, Failed

from flows import arrivals, places
from flows.artifacts import read_problems
from flows.display import STOPS, log_each, relay, show
from flows.plan import read_plan
from flows.processes import started, wait_for_end
from flows.transcript import news_in
from surgphase.admin.recovery import recover
from surgphase.config.params import read_params
from surgphase.errors import UserError
from surgphase.pipeline.manifests import LABELLED, Labelled

LABELLING_STAGE = "cases"
STUDY = ("-c", "from surgphase.cli.main import main; main()", "study")

_BUSY = re.compile(r"ERROR: failed to reproduce .* is busy, it is being blocked by:")
_BLOCKER = re.compile(r"\s+\(PID (\d+)\): ")


@flow
def pipeline(stages: list[str] | None = None, settled_only: bool = True) -> State[Any]:
    """Bring everything up to date with `dvc repro`, the student included.

    Args:
        stages: Stop after these stages.
        settled_only: Leave out videos that are still being copied.
    """
    return _in_turn(lambda: _repro(stages or [], settled_only))


@flow
def intake() -> State[Any]:
    """Label the videos that have arrived whole, and update the report, with `dvc repro cases`."""

    def work() -> State[Any]:
        state = _repro([LABELLING_STAGE], settled_only=True)
        if not state.is_completed():
            return state
        fresh = arrivals.mark_labelled()
        videos = [each for each in LABELLED.read() if fresh.intersection(each.entry.parts)]
        # A file that has become unusable keeps its earlier labels. Its problem is in the log.
        troubled = {Path(each.file) for each in read_problems()}
        videos = [
            each for each in videos if each.unfamiliar or troubled.isdisjoint(each.entry.parts)
        ]
        log_each(logging.INFO, outcomes := [_outcome(each) for each in videos])
        count = sum(each.startswith("Labelled") for each in outcomes)
        return Completed(name=state.name, message=f"{count} labelled. {state.message}")

    return _in_turn(work)


@flow
def study() -> State[Any]:
    """Run `surgphase study`."""

    def work() -> State[Any]:
        with started("surgphase study", STUDY, _settled()) as command:
            relay(command.lines)
            reason = command.failure()
            return Failed(message=reason) if reason else Completed()

    return _in_turn(work)


def _in_turn(work: Callable[[], State[Any]]) -> State[Any]:
    logger = get_run_logger()
    try:
        with places.turn(places.FLOW_LOCK, lambda: logger.info("Waiting for another flow.")):
            return work()
    except UserError as error:
        logger.error("%s", error)
        return Failed(message="the run could not start. Its log says why.")
    except STOPS:
        return Cancelled(message="the run was cancelled. The next goes on from where it was.")


def _outcome(video: Labelled) -> str:
    if video.unfamiliar or not video.cases:
        return f"Set aside {video.entry.name}: {video.unfamiliar or 'it shows no operation'}."
    flags = ", ".join(dict.fromkeys(flag for case in video.cases for flag in case.flags))
    return f"Labelled {video.entry.name}{flags and f' ({flags})'}"


def _settled() -> dict[str, str]:
    return arrivals.admit(read_params().intake, get_run_logger().info)


def _repro(stages: Sequence[str], settled_only: bool) -> State[Any]:
    # With --wait-for-lock, a `dvc status` by hand cannot make the run fail between two stages.
    arguments = ["-m", "dvc", "--wait-for-lock", "repro", "--", *stages]
    awaited: set[int] = set()
    while True:
        with suppress(UserError):  # A run that is really going on is waited for below.
            recover()
        settings = _settled() if settled_only else {}  # Afresh, since a wait may last hours.
        plan = read_plan(stages)
        with started("dvc repro", arguments, settings) as dvc:
            opening = _opening(dvc.lines)
            blockers = {int(match[1]) for match in map(_BLOCKER.match, opening) if match} - awaited
            if not blockers:
                return show(plan, itertools.chain(opening, dvc.lines), dvc.failure)
        for pid in blockers:
            with suppress(psutil.Error):
                other = psutil.Process(pid)
                if "dvc" in " ".join(other.cmdline()):  # After a crash, the id may be another's.
                    get_run_logger().info("Waiting for the run of DVC in process %d.", pid)
                    wait_for_end(other)
        awaited |= blockers


def _opening(lines: Iterator[str]) -> list[str]:
    """The lines up to the first that tells of a stage, or all of them if that one is a refusal."""
    opening = []
    for line in lines:
        opening.append(line)
        if news_in(line):
            return [*opening, *lines] if _BUSY.match(line) else opening
    return opening
