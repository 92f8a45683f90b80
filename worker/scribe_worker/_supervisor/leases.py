"""The lease keeper. It waits on Valkey alone, never on the database or a handler."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from loguru import logger

from scribe_worker._observe.stats import Stats
from scribe_worker._queue.valkey.connection import DEADLINE_SECONDS
from scribe_worker._queue.valkey.queue import BATCH, JobQueue, Then
from scribe_worker._supervisor.outages import SERVER_ERRORS, Outages
from scribe_worker.records import JobId
from scribe_worker.settings import Settings

GRACE_SECONDS = 5.0


@dataclass(slots=True, eq=False)
class Lease:
    id: JobId
    token: str
    proven_at: float  # When the last granted claim or renewal was sent, on the monotonic clock.
    again: bool = False
    lost: bool = False
    stop_run: Callable[[float], None] | None = None  # Given the grace period.


class LeaseKeeper:
    def __init__(self, queue: JobQueue, settings: Settings, stats: Stats, outages: Outages) -> None:
        self._queue, self._stats, self._outages = queue, stats, outages
        self._lease, self._renew = settings.lease_seconds, settings.renew_seconds
        # Of the time between a renewal and the expiry, the last third is for stopping the run:
        # half as the handler's grace, half as a margin for the kill.
        self._grace = min(GRACE_SECONDS, (self._lease - self._renew) / 6)
        self._trusted_for = self._lease - 2 * self._grace
        self.replica = secrets.token_hex(8)
        self._claims = itertools.count()
        self._claiming = False
        self.held: dict[JobId, Lease] = {}
        self._abandoned: dict[JobId, float] = {}
        self._finished: list[tuple[Lease, Then]] = []
        self._any_finished = asyncio.Event()

    async def claim(self, types: Iterable[str], most: int) -> tuple[list[Lease], bool]:
        """New leases, and whether more jobs are ready."""
        token, asked_at = f"{self.replica}.{next(self._claims)}", time.monotonic()
        self._claiming = True
        try:
            claimed = await self._queue.claim(types, token, self._lease, most)
        finally:
            self._claiming = False
        for id in claimed.recovered:
            logger.warning("lease_recovered", type=id.type, key=id.key)
        leases = []
        for id in claimed.ids:
            self._abandoned.pop(id, None)
            if held := self.held.get(id):
                # Valkey lost its data and offered us what we already have. Keep to one run.
                held.token, held.proven_at, held.again = token, asked_at, True
            else:
                self.held[id] = lease = Lease(id, token, asked_at)
                leases.append(lease)
        return leases, claimed.more

    def is_proven(self, lease: Lease) -> bool:
        if not lease.lost and time.monotonic() >= lease.proven_at + self._trusted_for:
            self._lose(lease, "unproven")
        return not lease.lost

    def finish(self, lease: Lease, then: Then) -> None:
        """Acknowledge or release a lease, in the background."""
        del self.held[lease.id]
        self._finished.append((lease, "back" if lease.again and then == "done" else then))
        self._any_finished.set()

    def abandon(self, lease: Lease) -> None:
        """Let a crashed run's lease expire."""
        del self.held[lease.id]
        self._abandoned[lease.id] = lease.proven_at + self._lease

    def abandoned(self) -> list[JobId]:
        now = time.monotonic()
        self._abandoned = {id: until for id, until in self._abandoned.items() if until > now}
        return list(self._abandoned)

    @property
    def busy(self) -> bool:
        return bool(self._claiming or self.held or self._finished)

    async def renew_forever(self) -> None:
        while True:
            await asyncio.sleep(self._oldest_proof() + self._renew - time.monotonic())
            leases = [lease for lease in list(self.held.values()) if self.is_proven(lease)]
            try:
                for start in range(0, len(leases), BATCH):
                    await self._renew_batch(leases[start : start + BATCH])
            except SERVER_ERRORS as error:
                self._outages.valkey(error)
                await asyncio.sleep(min(1, self._grace / 2))

    async def watch_forever(self) -> None:
        """Stop runs whose leases are about to lapse, even while a renewal hangs."""
        while True:
            left = self._oldest_proof() + self._trusted_for - time.monotonic()
            await asyncio.sleep(min(left + 0.001, self._grace / 2))  # A slow claim may bring less.
            for lease in list(self.held.values()):
                self.is_proven(lease)

    async def send_forever(self) -> None:
        while True:
            await self._any_finished.wait()
            batch = self._finished[:BATCH]
            try:
                await self._queue.finish([(lease.id, lease.token, then) for lease, then in batch])
            except SERVER_ERRORS as error:
                self._outages.valkey(error)
                await asyncio.sleep(min(1, self._renew))
                expired = time.monotonic() - self._lease
                self._finished = [each for each in self._finished if each[0].proven_at > expired]
            else:
                del self._finished[: len(batch)]
            if not self._finished:
                self._any_finished.clear()

    async def _renew_batch(self, leases: list[Lease]) -> None:
        sent, asked_at = [(lease.id, lease.token) for lease in leases], time.monotonic()
        # Short enough to try again on a new connection before the leases are given up.
        deadline = min(DEADLINE_SECONDS, (self._trusted_for - self._renew) / 2)
        kept = await self._queue.renew(sent, self._lease, deadline)
        for lease, (id, token), renewed in zip(leases, sent, kept, strict=True):
            if lease.token != token:
                continue
            if self.held.get(id) is not lease:
                if renewed and id not in self._abandoned:
                    # It finished meanwhile, and if that reached Valkey first we just retook it.
                    self._finished.append((lease, "back"))
                    self._any_finished.set()
            elif renewed:
                lease.proven_at = asked_at
            elif not lease.lost:
                self._lose(lease, "taken")

    def _oldest_proof(self) -> float:
        proofs = (lease.proven_at for lease in self.held.values() if not lease.lost)
        # A claim that is under way will date its leases from when it was sent.
        return min(proofs, default=time.monotonic() - self._renew / 2)

    def _lose(self, lease: Lease, reason: str) -> None:
        lease.lost = True
        self._stats.lost_leases[lease.id.type] += 1
        logger.warning("lease_lost", type=lease.id.type, key=lease.id.key, reason=reason)
        if lease.stop_run is not None:
            lapses_in = lease.proven_at + self._lease - time.monotonic()
            lease.stop_run(max(0, min(self._grace, lapses_in - self._grace)))
