"""Chores that no job waits for."""

import asyncio
import os
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from loguru import logger

from scribe_worker._backend import Backend
from scribe_worker._observe.log import Throttled, diagnose
from scribe_worker._store.surreal import schema
from scribe_worker._supervisor.outages import SERVER_ERRORS, Outages
from scribe_worker.app import App

if TYPE_CHECKING:
    from scribe_worker._observe.metrics import Metrics

INSTALL_SECONDS = 10
METRICS_SECONDS = 5
EXPIRY_SECONDS = 3600


async def install(servers: Backend, app: App, *, reschedule: bool) -> None:
    """Create what is missing of the schema and the recurring jobs."""
    await schema.migrate(servers.database)
    for type, handler in app._handlers.items():
        if handler.schedule is not None:
            await servers.repository.ensure_recurring(
                servers.settings.queue, type, handler.schedule, reschedule
            )


async def keep_installed(servers: Backend, app: App, outages: Outages) -> None:
    """A database can be replaced, and an older replica retires a job that it thinks runs once."""
    while True:
        await asyncio.sleep(INSTALL_SECONDS)
        try:
            # Rescheduling again would have old and new replicas undo each other in a deploy.
            await install(servers, app, reschedule=False)
        except SERVER_ERRORS as error:
            outages(error)


async def expire_history(servers: Backend) -> None:
    age, after = timedelta(days=servers.settings.history_days), None
    while True:
        try:
            after = await servers.history.expire(age, after)
        except SERVER_ERRORS as error:
            logger.error("history_expiry_failed", diagnostic=diagnose(error))
            await asyncio.sleep(60)
        else:
            await asyncio.sleep(0.2 if after else max(1, min(EXPIRY_SECONDS, age.total_seconds())))


async def write_metrics(servers: Backend, metrics: "Metrics", types: list[str]) -> None:
    failed = Throttled("metrics_failed", 60)
    while True:
        backlogs = []
        with suppress(*SERVER_ERRORS):  # The dispatcher reports outages.
            backlogs = [await servers.controls.backlog(servers.settings.queue, t) for t in types]
        try:
            metrics.write(backlogs)
        except OSError as error:
            failed(error)
        await asyncio.sleep(METRICS_SECONDS)


async def reap_orphans() -> None:
    """PID 1 inherits every orphan in the container. uvloop allows no SIGCHLD handler."""
    while True:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        await asyncio.sleep(1)
