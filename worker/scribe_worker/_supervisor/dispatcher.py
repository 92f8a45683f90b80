"""The dispatcher: copies due rows into Valkey. Hints make jobs prompt; this makes them certain."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from scribe_worker._queue.valkey.queue import JobQueue
from scribe_worker._store.surreal.repository import JobRepository
from scribe_worker._supervisor import waiting
from scribe_worker._supervisor.scan import SECOND, Lane, Scan
from scribe_worker.records import JobId

PERIOD_SECONDS = 1.0
SHORTEST_REST_SECONDS = 0.05
PAGE_ROWS = 1000
# Sweeps from the index's very start catch slow commits. They may take 1% of the time.
FULL_SWEEP_SHARE = 0.01
FULL_SWEEP_SECONDS = 30

_EPOCH = datetime.fromtimestamp(0, UTC)


class Dispatcher:
    def __init__(
        self, repository: JobRepository, queue: JobQueue, name: str, types: Iterable[str], rate: int
    ) -> None:
        self._repository, self._queue, self._name, self._rate = repository, queue, name, rate
        self._scans = {type: Scan(type) for type in types}
        self._turns = deque(self._scans)
        self._budget = 0
        self._period_ends = self._next_round = 0.0
        self._full_sweep_at = dict.fromkeys(self._scans, 0.0)
        self._sooner = asyncio.Event()

    def expect(self, seconds: float) -> None:
        """Look again when a job that we know of falls due, if that is before the next round."""
        if (at := time.monotonic() + max(seconds, SHORTEST_REST_SECONDS)) < self._next_round:
            self._next_round = at
            self._sooner.set()

    async def rest(self) -> None:
        while (seconds := self._next_round - time.monotonic()) > 0:
            self._sooner.clear()
            await waiting.wait(self._sooner, max(seconds, 0.001))

    async def dispatch(self, database_time: datetime, types: Iterable[str]) -> None:
        """One round: share what is left of this second's rows evenly between the lanes."""
        began = time.monotonic()
        now = (database_time - _EPOCH) // timedelta(microseconds=1)
        if began >= self._period_ends:
            self._budget, self._period_ends = self._rate, began + PERIOD_SECONDS
        self._next_round = self._period_ends
        if self._rate and not self._budget:
            return
        full = {
            type
            for type, scan in self._scans.items()
            if began >= self._full_sweep_at[type] and not scan.sweeping
        }
        self._turns.rotate()  # With more lanes than rows, a different one goes first each time.
        wanted = set(types)
        lanes = [
            lane
            for type in self._turns
            if type in wanted
            for lane in self._scans[type].lanes(now, type in full)
        ]
        await self._read(lanes, now, full & wanted)

    async def _read(self, lanes: list[Lane], now: int, full: set[str]) -> None:
        while lanes and time.monotonic() < self._period_ends:
            if not (budget := min(self._budget, PAGE_ROWS) if self._rate else PAGE_ROWS):
                return
            reading, limit = lanes[:budget], max(1, budget // len(lanes))
            asked_at = time.monotonic()
            pages = await self._repository.scan(self._name, [x.cursor for x in reading], limit)
            pause = min((time.monotonic() - asked_at) / FULL_SWEEP_SHARE, FULL_SWEEP_SECONDS)
            due = []
            for lane, rows in zip(reading, pages, strict=True):
                type = lane.cursor.type
                due += [JobId(type, key) for key in lane.advance(rows, limit)]
                if lane.upcoming is not None:
                    self.expect((lane.upcoming - now) / SECOND)
                if type in full:
                    full.remove(type)
                    self._full_sweep_at[type] = asked_at + pause
            self._budget -= len(due)
            added = await self._queue.enqueue(due)
            if not self._rate and len(due) > PAGE_ROWS / 4 and not added:
                return  # Uncapped, racing through rows that are all queued would only slow them.
            lanes = [lane for lane in lanes[budget:] + reading if lane.open]
