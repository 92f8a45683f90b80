"""Slots: each keeps one executor alive and feeds it one claimed job at a time."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from loguru import logger

from scribe_worker._executor.frames import Outcome, Run
from scribe_worker._observe.log import diagnose
from scribe_worker._store.surreal.repository import Row
from scribe_worker._supervisor.leases import GRACE_SECONDS, Lease, LeaseKeeper
from scribe_worker._supervisor.pool import Executor, Pool, StartFailed
from scribe_worker.app import App
from scribe_worker.records import Failure
from scribe_worker.settings import Settings

# Claim ahead what the slots should start within this long, judging by recent runs…
AHEAD_SECONDS = 0.125
MOST_AHEAD = 400
# …and give back whatever has waited this long, so that an idle replica can take it.
PATIENCE_SECONDS = 0.25
MOST_HELD = 2000  # Claiming waits when the settler is this far behind.


@dataclass(slots=True, eq=False)
class Claim:
    lease: Lease
    row: Row
    now: datetime
    read_at: float
    refusals: int = 0  # Of its outcome, by the database.


@dataclass(slots=True)
class Running:
    claim: Claim
    executor: Executor
    began: float
    stopped_by: str | None = None

    def stop(self, reason: str, grace: float) -> None:
        self.stopped_by = self.stopped_by or reason
        self.executor.stop(grace)


class Slots:
    def __init__(
        self,
        app: App,
        settings: Settings,
        pool: Pool,
        keeper: LeaseKeeper,
        settle: Callable[[Claim, Outcome, float], None],
    ) -> None:
        self._app, self._settings = app, settings
        self._pool, self._keeper, self._settle = pool, keeper, settle
        self._loop = asyncio.get_running_loop()
        self.running: list[Running | None] = [None] * settings.concurrency
        self.closed = False
        self._waiting: deque[Claim] = deque()
        self._idle: deque[asyncio.Future[None]] = deque()
        self._changed = asyncio.Event()
        self._typical: float | None = None  # Recent run time.
        self._patience: asyncio.TimerHandle | None = None

    async def room(self) -> int:
        """Wait until it is worth claiming, and return how many jobs to ask for."""
        while True:
            ahead = self._ahead()
            room = len(self._idle) + ahead - len(self._waiting)
            if self.closed or room <= 0 or len(self._waiting) > ahead // 2:
                self._changed.clear()
                await self._changed.wait()
            elif len(self._keeper.held) >= MOST_HELD:
                await asyncio.sleep(0.02)
            else:
                return room

    def offer(self, claims: list[Claim]) -> None:
        self._waiting.extend(claims)
        self._give_back()
        self._rouse(len(self._waiting))

    def close(self) -> None:
        """Start nothing more, and give back what hasn't started."""
        self.closed = True
        self._give_back()
        self._rouse(len(self._idle))

    def stop_all(self, reason: str, grace: float) -> None:
        for running in filter(None, self.running):
            running.stop(reason, grace)

    async def serve(self, index: int) -> None:
        """One slot's life. Returns once the slots are closed and its run has ended."""
        while not self.closed:
            try:
                executor = await self._pool.spawn(index + 1)
            except (StartFailed, OSError) as error:
                logger.error("executor_start_failed", slot=index + 1, diagnostic=diagnose(error))
                await asyncio.sleep(1)
                continue
            executor.exited.add_done_callback(lambda _: self._rouse(len(self._idle)))
            runs = 0
            while claim := await self._next(executor):
                outcome = await self._run(index, executor, claim)
                runs += 1
                if worn := self._worn(runs, outcome):
                    logger.info("executor_replaced", slot=index + 1, reason=worn)
                    break
            executor.stop(1)
            await asyncio.shield(executor.exited)
            if not runs and not self.closed:
                await asyncio.sleep(0.5)  # It died by itself, and so may the next.

    def _rouse(self, count: int) -> None:
        for _ in range(min(count, len(self._idle))):
            self._idle.popleft().set_result(None)

    async def _next(self, executor: Executor) -> Claim | None:
        while not self.closed and not executor.stopped:
            if self._waiting:
                claim = self._waiting.popleft()
                if len(self._waiting) <= self._ahead() // 2:
                    self._changed.set()
                if self._keeper.is_proven(claim.lease):
                    return claim
                self._keeper.finish(claim.lease, "front")
            else:
                self._idle.append(offered := self._loop.create_future())
                self._changed.set()
                await asyncio.shield(offered)
        return None

    async def _run(self, index: int, executor: Executor, claim: Claim) -> Outcome | None:
        lease, row = claim.lease, claim.row
        self.running[index] = running = Running(claim, executor, time.monotonic())
        lease.stop_run = partial(running.stop, "lease_lost")
        timer = None
        if timeout := self._app._handlers[row.type].timeout:
            grace = min(GRACE_SECONDS, max(0.5, timeout / 2))
            timer = self._loop.call_later(timeout, running.stop, "timeout", grace)
        request = Run(
            row.type, row.key, row.generation, row.attempts, claim.now, bytes(row.payload)
        )
        outcome = await executor.run(request)
        seconds = time.monotonic() - running.began
        if timer is not None:
            timer.cancel()
        stopped_by = "template_died" if self._pool.template_died.is_set() else running.stopped_by
        if stopped_by:  # Its threads and children must be gone too before the lease is.
            await asyncio.shield(executor.exited)
        self.running[index] = lease.stop_run = None
        self._note(seconds)

        if outcome is None:  # The executor died while idle, which is not this job's doing.
            self._keeper.finish(lease, "front")
        elif stopped_by == "timeout":
            where = outcome.failure.where if outcome.failure else None
            failure = Failure(error_class="JobTimeout", code="ETIMEDOUT", where=where)
            self._settle(claim, Outcome("timeout", failure=failure, counts=outcome.counts), seconds)
        elif stopped_by:
            # A handler that saw its signal may have returned early, so its outcome proves nothing.
            logger.warning("job_stopped", type=row.type, key=row.key, reason=stopped_by)
            self._keeper.finish(lease, "front")
        else:
            self._settle(claim, outcome, seconds)
        return outcome

    def _worn(self, runs: int, outcome: Outcome | None) -> str | None:
        if runs == self._settings.executor_max_jobs:
            return "jobs"
        limit = self._settings.executor_max_memory_mb * 2**20
        return "memory" if limit and outcome and outcome.peak_bytes > limit else None

    def _note(self, seconds: float) -> None:
        typical = seconds if self._typical is None else self._typical
        self._typical = typical + (seconds - typical) / 8

    def _ahead(self) -> int:
        if self._typical is None or self._typical > AHEAD_SECONDS:
            return 0
        return min(MOST_AHEAD, int(len(self.running) * AHEAD_SECONDS / max(self._typical, 1e-6)))

    def _give_back(self) -> None:
        if self._patience is not None:
            self._patience.cancel()
        if not self._waiting:
            return
        left = self._waiting[0].read_at + PATIENCE_SECONDS - time.monotonic()
        if left > 0 and not self.closed:
            self._patience = self._loop.call_later(left + 0.001, self._give_back)
            return
        self._typical = None  # Recent runs misled us. Claim nothing ahead until another one ends.
        while self._waiting:
            self._keeper.finish(self._waiting.popleft().lease, "front")
        self._changed.set()
