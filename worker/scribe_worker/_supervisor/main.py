"""Takes the supervisor's parts through start, work and drain."""

import asyncio
import os
import signal
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from scribe_worker._backend import Backend
from scribe_worker._executor.template import Template
from scribe_worker._kit import waiting
from scribe_worker._model.registry import Registry
from scribe_worker._observe import log
from scribe_worker._store.protocol import CONFLICT
from scribe_worker._supervisor import startup, upkeep
from scribe_worker._supervisor.outages import SERVER_ERRORS
from scribe_worker._supervisor.pool import Pool
from scribe_worker._supervisor.timing import FLUSH_SECONDS, RETRY_SECONDS
from scribe_worker._supervisor.wiring import Parts
from scribe_worker.errors import QueryError, Unavailable
from scribe_worker.settings import Settings


async def supervise(
    registry: Registry,
    settings: Settings,
    template: Template,
    heartbeat_file: str,
    stop_signals: list[signal.Signals],
) -> int:
    pool = Pool(template, settings.start_seconds, bool(registry.lifespans))
    backend = Backend(settings)
    parts = None
    try:
        parts = Parts(registry, backend, pool, heartbeat_file)
        return await Supervisor(registry, backend, pool, parts).run(stop_signals)
    finally:
        with _tidying():
            Path(heartbeat_file).unlink(missing_ok=True)
        with _tidying():
            if parts is not None and parts.metrics is not None:
                parts.metrics.remove()
        with _tidying():
            await pool.close()
        with _tidying():
            await backend.close()


@contextmanager
def _tidying() -> Iterator[None]:
    """Trouble here must not turn a clean drain into a failure, or hide the real one."""
    try:
        yield
    except Exception as error:
        log.warning("tidying_failed", diagnostic=log.diagnose(error))


class Supervisor:
    def __init__(self, registry: Registry, backend: Backend, pool: Pool, parts: Parts) -> None:
        self._registry = registry
        self._backend = backend
        self._pool = pool
        self._parts = parts
        self._tasks: set[asyncio.Task[None]] = set()
        self._stop = asyncio.Event()
        self._error: BaseException | None = None

    async def run(self, stop_signals: list[signal.Signals]) -> int:
        for number in stop_signals:
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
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
        settings = self._backend.settings
        if self._registry.checks:
            await startup.run_checks(self._pool, settings)
        await self._wait_for_servers()
        if self._stop.is_set():
            await asyncio.Future()  # `run` has decided that there is nothing to drain.
        for loop in self._parts.loops():
            self._spawn(loop)
        log.info(
            "worker_started",
            realm=settings.realm,
            queue=",".join(settings.queues),
            concurrency=settings.concurrency,
            types=",".join(self._registry.handlers),
        )

    async def _wait_for_servers(self) -> None:
        """An outage passes, so it is waited out. A wrong password or a newer schema does not."""
        while True:
            try:
                await self._backend.store.require_writer()
                await upkeep.install(self._backend, self._registry.handlers, reschedule=True)
                for source in self._parts.sources:
                    await self._parts.presence.report(source)
                return
            except (Unavailable, QueryError) as error:
                if isinstance(error, QueryError) and error.code != CONFLICT:
                    raise
                self._parts.outages(error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _drain(self) -> None:
        draining = self._spawn(self._parts.drain.run())
        await asyncio.wait([draining])
        await waiting.cancel(self._tasks)
        with suppress(TimeoutError, *SERVER_ERRORS):
            async with asyncio.timeout(FLUSH_SECONDS / 2):
                for source in self._parts.sources:
                    await self._parts.presence.withdraw(source)
        log.info("drain_completed", unsettled=self._parts.settler.unsettled)

    def _on_signal(self, number: signal.Signals) -> None:
        # A closing terminal can send SIGHUP twice, which is no reason to hurry.
        is_second = self._stop.is_set() and number != signal.SIGHUP
        if is_second or number == signal.SIGQUIT:
            self._parts.drain.hurry.set()
        self._stop.set()

    async def _watch_template(self) -> None:
        await self._pool.template_died.wait()
        log.error("template_died")
        self._parts.slots.close()
        self._parts.drain.hurry.set()
        self._stop.set()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[None]) -> None:
        """No part may fail alone: leave at once, which kills every executor."""
        if task.cancelled() or task.exception() is None or self._error is not None:
            return
        self._error = task.exception()
        self._stop.set()
        for other in self._tasks:
            other.cancel()
