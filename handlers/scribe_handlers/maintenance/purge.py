"""`maintenance.purge`: empties every store of one repository that is provably gone.

Most stores can't share a transaction with the counts. So each batch is written to a ledger before
it is removed, and a run that finds one still there counts whichever of its items have gone.
"""

import hashlib
import time
from collections import Counter

import msgspec
from loguru import logger

from scribe_handlers.checkpoint import Checkpoint
from scribe_handlers.database import shared_client
from scribe_handlers.maintenance import schema
from scribe_handlers.maintenance.model import Outcome, Purge
from scribe_handlers.maintenance.registry import open_stores
from scribe_handlers.maintenance.stores import Store
from scribe_handlers.storage import Presence, check_repository
from scribe_handlers.wiring import configured_storage
from scribe_worker import InvalidJob, Job, Next, Park, PublicError, Signal

BATCHES_PER_RUN = 25
SECONDS_PER_RUN = 60
PASSES = 20
TIMEOUT = 900


class StillRefilling(PublicError):
    def __init__(self, repo: str, stores: list[str]) -> None:
        super().__init__(
            f"After {PASSES} passes, something still adds {', '.join(stores)} for {repo}:"
            " stop what writes them, and the purge will finish",
            code="purge_refilling",
        )


class _Ledger(msgspec.Struct):
    removed: dict[str, int]
    passes: int = 0
    store: str | None = None
    cursor: str | None = None
    dirty: list[str] = []
    """The stores in which this pass has found something."""
    pending: list[str] = []
    """Digests of the batch at `store` and `cursor`, if its removal may have begun."""


async def purge_repository(job: Job[Purge], signal: Signal) -> Next[Purge] | Park[Purge]:
    repo = check_repository(job.payload.target)
    if job.key != repo:
        raise InvalidJob("A purge's key must be its target: use scribe-admin purge")
    jobs = shared_client()
    await schema.install(jobs)
    checkpoint = Checkpoint(jobs, schema.PROGRESS, [job.type, job.key], _Ledger)
    carried = job.payload.removed if job.payload.outcome == "running" else {}
    ledger = await checkpoint.load() or _Ledger(dict(carried))
    async with open_stores(jobs) as (stores, skipped):
        outcome, reason = await _Run(job, checkpoint, ledger, stores).work(signal)
    report = Purge(repo, removed=ledger.removed, skipped=skipped)
    # The ledger may go only once the stored payload has its counts: this outcome can be lost too.
    if outcome == "running" or ledger.removed != carried:
        await checkpoint.save(ledger)
        return Next(delay=0, payload=report)
    await checkpoint.clear()
    report.outcome, report.reason, report.finished_at = outcome, reason, job.now
    logger.info("purge_finished", repo=repo, outcome=outcome, removed=sum(carried.values()))
    return Park(payload=report)


class _Run:
    def __init__(
        self,
        job: Job[Purge],
        checkpoint: Checkpoint[_Ledger],
        ledger: _Ledger,
        stores: dict[str, Store],
    ) -> None:
        self._job, self._repo = job, job.payload.target
        self._checkpoint, self._ledger, self._stores = checkpoint, ledger, stores

    async def work(self, signal: Signal) -> tuple[Outcome, str]:
        ledger, names = self._ledger, list(self._stores)
        deadline = time.monotonic() + SECONDS_PER_RUN
        await self._settle()
        if stop := _objection(await configured_storage().presence(self._repo)):
            return stop
        for _ in range(BATCHES_PER_RUN):
            signal.check()
            if ledger.store is None or ledger.store not in names:
                ledger.store, ledger.cursor = names[0], None
            batch = await self._stores[ledger.store].find(self._repo, ledger.cursor)
            if batch.ids:
                if stop := _objection(await configured_storage().presence(self._repo)):
                    return stop
                await self._remove(ledger.store, batch.ids)
            ledger.cursor = batch.cursor
            if batch.cursor is None:
                ledger.store = next(iter(names[names.index(ledger.store) + 1 :]), None)
            if ledger.store is None and await self._end_pass():
                return "purged", ""
            if batch.ids:
                await self._checkpoint.save(ledger)
            if time.monotonic() > deadline:
                break
        return "running", ""

    async def _remove(self, name: str, ids: list[str]) -> None:
        ledger = self._ledger
        ledger.pending = _digests(ids)
        if name not in ledger.dirty:
            ledger.dirty.append(name)
        await self._checkpoint.save(ledger)
        self._count(name, await self._stores[name].remove(self._repo, ledger.cursor, ids))

    async def _settle(self) -> None:
        """Count what an interrupted run removed. This only reads, so it needs no proof."""
        ledger = self._ledger
        if ledger.pending and ledger.store in self._stores:
            left = await self._stores[ledger.store].find(self._repo, ledger.cursor)
            gone = Counter(ledger.pending) - Counter(_digests(left.ids))
            self._count(ledger.store, gone.total())
        ledger.pending = []

    def _count(self, name: str, removed: int) -> None:
        self._ledger.pending = []
        if removed:
            self._ledger.removed[name] = self._ledger.removed.get(name, 0) + removed
            self._job.count(removed=removed)

    async def _end_pass(self) -> bool:
        """Whether the pass found nothing, which alone shows that the stores are empty."""
        ledger = self._ledger
        dirty, ledger.dirty = ledger.dirty, []
        ledger.passes += bool(dirty)
        if ledger.passes >= PASSES:
            ledger.passes = 0  # The retry has as many again.
            await self._checkpoint.save(ledger)
            raise StillRefilling(self._repo, dirty)
        return not dirty


def _objection(presence: Presence) -> tuple[Outcome, str] | None:
    return None if presence.state == "gone" else (presence.state, presence.reason)


def _digests(ids: list[str]) -> list[str]:
    return [hashlib.blake2b(id.encode(errors="replace"), digest_size=8).hexdigest() for id in ids]
