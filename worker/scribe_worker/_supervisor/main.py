"""Wires the supervisor's parts together, and takes them through start, work and drain."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from loguru import logger

from scribe_worker._backend import Backend
from scribe_worker._executor.template import Template
from scribe_worker._observe import heartbeat
from scribe_worker._observe.log import Throttled
from scribe_worker._observe.stats import Stats
from scribe_worker._queue.valkey.queue import Report, SlotReport
from scribe_worker._supervisor import startup, upkeep, waiting
from scribe_worker._supervisor.claimer import Claimer
from scribe_worker._supervisor.dispatcher import Dispatcher
from scribe_worker._supervisor.leases import GRACE_SECONDS, LeaseKeeper
from scribe_worker._supervisor.outages import SERVER_ERRORS, Outages
from scribe_worker._supervisor.pool import Pool
from scribe_worker._supervisor.settler import Settler
from scribe_worker._supervisor.slots import Slots
from scribe_worker.app import App
from scribe_worker.errors import Unavailable
from scribe_worker.settings import Settings

RETRY_SECONDS = 0.5
FLUSH_SECONDS = 2.0  # For the last outcomes and releases, past the drain's deadline if need be.


async def supervise(app: App, settings: Settings, template: Template, heartbeat_file: str) -> int:
    pool, servers = Pool(template, settings.start_seconds), Backend(settings)
    try:
        return await Supervisor(app, settings, pool, servers, heartbeat_file).run()
    finally:
        Path(heartbeat_file).unlink(missing_ok=True)
        await pool.close()
        await servers.close()


class Supervisor:
    def __init__(
        self, app: App, settings: Settings, pool: Pool, servers: Backend, heartbeat_file: str
    ) -> None:
        self._app, self._settings, self._pool, self._servers = app, settings, pool, servers
        self._heartbeat_file, self._heartbeat_failed = (
            heartbeat_file,
            Throttled("heartbeat_failed", 60),
        )
        self._began = time.monotonic()
        self._stats, self._outages = stats, outages = Stats(), Outages()
        self._types = types = list(app._handlers)
        self._queue = queue = servers.queue(name := settings.queue)
        repository = servers.repository
        self._keeper = keeper = LeaseKeeper(queue, settings, stats, outages)
        self._dispatcher = Dispatcher(repository, queue, name, types, settings.dispatch_rate)
        self._settler = Settler(
            repository, servers.history, settings, keeper, stats, outages, self._dispatcher.expect
        )
        self._slots = Slots(app, settings, pool, keeper, self._settler.add)
        self._claimer = Claimer(repository, name, types, keeper, self._slots, outages)
        self._tasks: set[asyncio.Task[None]] = set()
        self._stop, self._hurry = asyncio.Event(), asyncio.Event()
        self._error: BaseException | None = None
        self._metrics = None
        if settings.metrics_file:
            from scribe_worker._observe.metrics import Metrics

            self._metrics = Metrics(settings.metrics_file, settings, types, stats)

    async def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
        try:
            self._spawn(self._watch_template())
            if os.getpid() == 1:
                self._spawn(upkeep.reap_orphans())
            starting = self._spawn(self._start())
            await self._stop.wait()
            if starting.done() and self._error is None:
                await self._drain()
        finally:
            await waiting.cancel(self._tasks)
        if self._error is not None:
            raise self._error
        return int(self._pool.template_died.is_set())

    async def _start(self) -> None:
        if self._app._checks:
            await startup.run_checks(self._pool, self._settings)
        await self._wait_for_servers()
        if self._stop.is_set():
            await asyncio.Future()  # `run` has decided that there is nothing to drain.
        for index in range(self._settings.concurrency):
            self._spawn(self._slots.serve(index))
        self._spawn(self._keeper.renew_forever())
        self._spawn(self._keeper.watch_forever())
        self._spawn(self._keeper.send_forever())
        self._spawn(self._settler.settle_forever())
        self._spawn(self._claimer.listen_forever(self._queue))
        self._spawn(self._claimer.claim_forever())
        self._spawn(self._dispatch_forever())
        self._spawn(upkeep.keep_installed(self._servers, self._app, self._outages))
        self._spawn(upkeep.expire_history(self._servers))
        if self._metrics is not None:
            self._spawn(upkeep.write_metrics(self._servers, self._metrics, self._types))
        if self._app._startups:
            self._spawn(startup.run_tasks(self._pool, self._settings))
        logger.info(
            "worker_started",
            realm=self._settings.realm,
            queue=self._settings.queue,
            concurrency=self._settings.concurrency,
            types=",".join(self._types),
        )

    async def _wait_for_servers(self) -> None:
        """An outage passes, so it is waited out. A wrong password or a newer schema does not."""
        while True:
            try:
                await upkeep.install(self._servers, self._app, reschedule=True)
                return await self._queue.report(self._keeper.replica, self._report())
            except Unavailable as error:
                self._outages(error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _dispatch_forever(self) -> None:
        while True:
            try:
                await self._dispatch()
            except SERVER_ERRORS as error:
                self._outages(error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await self._dispatcher.rest()

    async def _dispatch(self) -> None:
        runs = list(filter(None, self._slots.running))
        reading = await self._servers.repository.read(run.claim.lease.id for run in runs)
        existing = {(row.type, row.key, row.created_at) for row in reading.rows}
        for run in runs:
            row = run.claim.row
            gone = (row.type, row.key, row.created_at) not in existing
            if gone and any(run is each for each in self._slots.running):
                run.stop("cancelled", GRACE_SECONDS)
        self._claimer.set_paused(reading.paused)
        self._claimer.look()  # Recovers expired leases, and makes up for a missed bell.
        await self._dispatcher.dispatch(reading.now, self._claimer.unpaused)
        await self._queue.report(self._keeper.replica, self._report())
        try:
            heartbeat.beat(self._heartbeat_file)
        except OSError as error:
            self._heartbeat_failed(error)

    async def _drain(self) -> None:
        seconds = self._settings.drain_seconds
        deadline, grace = time.monotonic() + seconds, min(GRACE_SECONDS, seconds / 5)
        logger.info("drain_started", running=self._running(), seconds=seconds)
        self._slots.close()
        while self._running() and not self._hurry.is_set() and time.monotonic() < deadline - grace:
            await asyncio.sleep(0.01)
        while self._running():
            self._slots.stop_all("drain", min(grace, 1) if self._hurry.is_set() else grace)
            await asyncio.sleep(0.05)

        # An outcome is worth the rest of the drain. A lease is not: it expires by itself.
        flushed_by = time.monotonic() + FLUSH_SECONDS
        while not self._settler.idle and time.monotonic() < (
            flushed_by if self._hurry.is_set() else max(flushed_by, deadline)
        ):
            await asyncio.sleep(0.01)
        with suppress(TimeoutError, *SERVER_ERRORS):
            async with asyncio.timeout(FLUSH_SECONDS):
                while self._keeper.busy:
                    await asyncio.sleep(0.01)
                await waiting.cancel(self._tasks)
                await self._queue.report(self._keeper.replica, None)
        logger.info("drain_completed", unsettled=self._settler.unsettled)

    def _on_signal(self) -> None:
        (self._hurry if self._stop.is_set() else self._stop).set()

    async def _watch_template(self) -> None:
        await self._pool.template_died.wait()
        logger.error("template_died")
        self._slots.close()
        self._stop.set()
        self._hurry.set()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[None]) -> None:
        """No part may fail alone: leave at once, which kills every executor."""
        if not task.cancelled() and (error := task.exception()) and self._error is None:
            self._error = error
            self._stop.set()

    def _running(self) -> int:
        return sum(run is not None for run in self._slots.running)

    def _report(self) -> Report:
        now = time.monotonic()
        return Report(
            replica=self._keeper.replica,
            host=socket.gethostname(),
            pid=os.getpid(),
            draining=self._slots.closed,
            uptime=now - self._began,
            slots=[
                SlotReport(*run.claim.lease.id, seconds=now - run.began) if run else None
                for run in self._slots.running
            ],
            totals=self._stats.totals(),
            crashed=self._keeper.abandoned()[-1000:],
            failures=list(self._stats.failures),
        )
