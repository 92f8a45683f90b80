"""How a worker stops: runs end, then outcomes are stored, then leases are let go."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress

from scribe_worker._kit import waiting
from scribe_worker._model.outcomes import StopReason
from scribe_worker._observe import log
from scribe_worker._supervisor import timing
from scribe_worker._supervisor.failure_reports import FailureReports
from scribe_worker._supervisor.leases import LeaseKeeper
from scribe_worker._supervisor.settler import Settler
from scribe_worker._supervisor.slots import Slots
from scribe_worker._supervisor.timing import FLUSH_SECONDS


class Drain:
    def __init__(
        self,
        seconds: float,
        slots: Slots,
        settler: Settler,
        keepers: Sequence[LeaseKeeper],
        failure_reports: FailureReports,
    ) -> None:
        self.hurry = asyncio.Event()  # Skip to the end of the runs' time.
        self._seconds = seconds
        self._slots = slots
        self._settler = settler
        self._keepers = keepers
        self._failure_reports = failure_reports

    async def run(self) -> None:
        deadline = time.monotonic() + self._seconds
        log.info("drain_started", running=len(list(self._slots.runs())), seconds=self._seconds)
        self._slots.close()
        await self._end_runs(deadline)

        # An outcome is worth the rest of the drain. A lease is not: it expires by itself.
        await _within(FLUSH_SECONDS, self._settler.idle())
        await self._unless_hurried(deadline - time.monotonic(), self._settler.idle())
        await _within(FLUSH_SECONDS, asyncio.gather(*(keeper.idle() for keeper in self._keepers)))
        await self._unless_hurried(deadline - time.monotonic(), self._failure_reports.idle())

    async def _end_runs(self, deadline: float) -> None:
        """Wait for every executor to leave. Stop, and then kill, those that are late."""
        grace = timing.drain_grace(self._seconds, hurried=False)
        await self._unless_hurried(deadline - grace - time.monotonic(), self._executors_gone())
        if not self.hurry.is_set():
            self._slots.stop_all(StopReason.DRAIN, grace)
            await self._unless_hurried(grace, self._executors_gone())
        self._slots.stop_all(StopReason.DRAIN, timing.drain_grace(self._seconds, hurried=True))
        await self._executors_gone()

    async def _executors_gone(self) -> None:
        await self._slots.until(lambda: all(slot.is_vacant for slot in self._slots.all))

    async def _unless_hurried(self, seconds: float, work: Awaitable[None]) -> None:
        tasks = [asyncio.ensure_future(work), asyncio.create_task(self.hurry.wait())]
        await asyncio.wait(tasks, timeout=max(seconds, 0), return_when=asyncio.FIRST_COMPLETED)
        await waiting.cancel(tasks)


async def _within(seconds: float, work: Awaitable[object]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work
