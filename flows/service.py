"""What `serve` keeps going: the deployments, and the watch on `data/videos`."""

import asyncio
import re
import signal
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.orchestration import get_client
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.logging import get_logger
from prefect.runner import Runner
from prefect.states import Scheduled
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError
from tzlocal import get_localzone_name

from flows import arrivals, places
from flows.runs import intake, pipeline, study
from surgphase.config.sections import IntakeSettings
from surgphase.core import workspace
from surgphase.core.hashing import digest
from surgphase.errors import UserError

logger = get_logger("intake")


def run_service(settings: IntakeSettings) -> None:
    """Until Ctrl-C or SIGTERM. Prefect's runner gives up on a silent server, so it is restarted."""
    schedules = _schedules(settings.retrain)
    while True:
        try:
            return asyncio.run(_serve(settings, schedules))
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if places.served_url():
                raise UserError(
                    f"Prefect has stopped ({error!r}): see {places.SERVER_LOG}, and start again."
                ) from None
            logger.error("The Prefect server cannot be used (%r). Trying again.", error)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        time.sleep(settings.poll_seconds)


def _schedules(cron: str | None) -> list[CronSchedule]:
    try:
        return [CronSchedule(cron=cron, timezone=get_localzone_name())] if cron else []
    except ValidationError:
        raise UserError(
            f"intake.retrain in {workspace.PARAMS} is {cron!r}, which is not a cron schedule. "
            'Write five fields, such as "0 3 * * sun" for Sundays at 03:00.'
        ) from None


def _workspace_name() -> str:
    """Workspaces that share a hospital's server must not take each other's runs."""
    folder = Path.cwd()
    words = re.sub(r"\W+", "-", folder.name)
    return f"{words}-{digest([socket.gethostname(), bytes(folder)])[:6]}"


async def _serve(settings: IntakeSettings, schedules: list[CronSchedule]) -> None:
    # The schedule stays on, so that a retraining missed while stopped is made up for.
    runner = Runner(
        limit=1, query_seconds=_pace(settings), prefetch_seconds=0, pause_on_shutdown=False
    )
    deployments = {
        flow: await runner.aadd_flow(
            flow,
            f"{flow.name}-{_workspace_name()}",
            schedules=schedules if flow is pipeline else [],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for flow in (pipeline, intake, study)
    }
    await _remove_former_deployments(flow.name for flow in deployments)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, runner.handle_sigterm)  # It cancels the run in progress, and stops.
    watcher = asyncio.create_task(_watch(deployments[intake], settings))
    print(f"Watching {workspace.VIDEOS}. Stop with Ctrl-C.", flush=True)
    try:
        await runner.start()
    finally:
        watcher.cancel()


async def _remove_former_deployments(flows: Iterable[str]) -> None:
    """Version 0.1.0 named all three alike. Left there, their schedule would pile up late runs."""
    async with get_client() as client:
        for flow in flows:
            with suppress(ObjectNotFound):
                former = await client.read_deployment_by_name(f"{flow}/{_workspace_name()}")
                await client.delete_deployment(former.id)


async def _watch(deployment: UUID, settings: IntakeSettings) -> None:
    while True:
        try:
            if news := await _news(settings):
                await _label(deployment, news, settings)
        except Exception as error:  # The watch must outlast a server that is away for a while.
            logger.error("The intake could not be run: %s", error)
        await asyncio.sleep(settings.poll_seconds)


async def _news(settings: IntakeSettings) -> object:
    try:
        return await asyncio.to_thread(arrivals.news, settings.settle_seconds)
    except UserError as error:
        return str(error)  # The run meets the same error, and puts it on record.


async def _label(deployment: UUID, news: object, settings: IntakeSettings) -> None:
    """Until a run succeeds. A retry waits where the UI shows it, and only for the same `news`."""
    retry: State[Any] | None = None
    async with get_client() as client:
        while True:
            run = await client.create_flow_run_from_deployment(deployment, state=retry)
            while run.state and not run.state.is_final():
                resting = retry and run.state.is_scheduled()
                if resting and await _news(settings) != news:
                    return await client.delete_flow_run(run.id)
                await asyncio.sleep(settings.poll_seconds if resting else _pace(settings))
                run = await client.read_flow_run(run.id)
            if not run.state or run.state.is_completed():
                return
            logger.warning("The intake will try again in %g minutes.", settings.retry_minutes)
            retry = Scheduled(
                scheduled_time=datetime.now(UTC) + timedelta(minutes=settings.retry_minutes),
                name="Resting",
                message=f"The last intake was {run.state.name}. A new recording ends the rest.",
            )


def _pace(settings: IntakeSettings) -> float:
    """The seconds between two questions to the server."""
    return min(settings.poll_seconds, 5)
