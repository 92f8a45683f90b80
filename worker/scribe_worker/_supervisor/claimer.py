"""Claims jobs as slots have room, and reads each one's row: the row decides whether it runs."""

import asyncio
import time
from collections.abc import Sequence

from scribe_worker._queue.valkey.queue import JobQueue
from scribe_worker._store.surreal.repository import JobRepository, is_paused
from scribe_worker._supervisor.leases import Lease, LeaseKeeper
from scribe_worker._supervisor.outages import SERVER_ERRORS, Outages
from scribe_worker._supervisor.slots import Claim, Slots

RETRY_SECONDS = 0.5


class Claimer:
    def __init__(
        self,
        repository: JobRepository,
        name: str,
        types: Sequence[str],
        keeper: LeaseKeeper,
        slots: Slots,
        outages: Outages,
    ) -> None:
        self._repository, self._name, self._types = repository, name, types
        self._keeper, self._slots, self._outages = keeper, slots, outages
        self.unpaused = list(types)
        self._maybe_work = asyncio.Event()

    def look(self) -> None:
        self._maybe_work.set()

    def set_paused(self, paused: Sequence[str]) -> None:
        self.unpaused = [type for type in self._types if not is_paused(paused, self._name, type)]

    async def listen_forever(self, queue: JobQueue) -> None:
        while True:
            try:
                async for _ in queue.bell():
                    self.look()
            except SERVER_ERRORS as error:
                self._outages.valkey(error)
                await asyncio.sleep(RETRY_SECONDS)

    async def claim_forever(self) -> None:
        while True:
            await self._maybe_work.wait()
            room = await self._slots.room()
            self._maybe_work.clear()
            try:
                leases, more = await self._keeper.claim(self.unpaused, room)
                if leases:
                    await self._admit(leases)
            except SERVER_ERRORS as error:
                self._outages(error)
                await asyncio.sleep(RETRY_SECONDS)
                more = True
            if more:
                self.look()

    async def _admit(self, leases: list[Lease]) -> None:
        try:
            reading = await self._repository.read(lease.id for lease in leases)
        except BaseException:
            for lease in leases:
                self._keeper.finish(lease, "front")
            raise
        self.set_paused(reading.paused)
        rows = {(row.type, row.key): row for row in reading.due(self._name)}
        claims, read_at = [], time.monotonic()
        for lease in leases:
            if (row := rows.get(lease.id)) is None:
                self._keeper.finish(lease, "done")
            elif lease.id.type not in self.unpaused:
                self._keeper.finish(lease, "front")
            else:
                claims.append(Claim(lease, row, reading.now, read_at))
        self._slots.offer(claims)
