"""The settler: stores outcomes, many to a commit, and only then lets their leases go."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from loguru import logger

from scribe_worker._executor.frames import Outcome
from scribe_worker._model import failure
from scribe_worker._observe.log import diagnose
from scribe_worker._observe.stats import Stats
from scribe_worker._store.surreal.connection import CONFLICT
from scribe_worker._store.surreal.paging import History
from scribe_worker._store.surreal.repository import JobRepository, Write
from scribe_worker._supervisor import outcomes
from scribe_worker._supervisor.leases import LeaseKeeper
from scribe_worker._supervisor.outages import SERVER_ERRORS, Outages
from scribe_worker._supervisor.slots import Claim
from scribe_worker.errors import QueryError
from scribe_worker.records import Event
from scribe_worker.settings import Settings

BATCH = 500
RETRY_SECONDS = 0.5
MOST_REFUSALS = 5


class Ended(NamedTuple):
    claim: Claim
    outcome: Outcome
    seconds: float
    write: Write


class Settler:
    def __init__(
        self,
        repository: JobRepository,
        history: History,
        settings: Settings,
        keeper: LeaseKeeper,
        stats: Stats,
        outages: Outages,
        expect: Callable[[float], None],
    ) -> None:
        self._repository, self._history, self._settings = repository, history, settings
        self._keeper, self._stats, self._outages, self._expect = keeper, stats, outages, expect
        self._ended: dict[Claim, Ended] = {}
        self._events: list[tuple[Event, dict[str, Any]]] = []
        self._any_ended = asyncio.Event()

    @property
    def unsettled(self) -> int:
        return len(self._ended)

    @property
    def idle(self) -> bool:
        return not self._any_ended.is_set()

    def add(self, claim: Claim, outcome: Outcome, seconds: float) -> None:
        self._stats.add(claim.lease.id, outcome, seconds)
        if outcome.kind == "crashed":
            self._keeper.abandon(claim.lease)
        write = outcomes.write_for(claim.row, outcome, self._settings)
        self._ended[claim] = Ended(claim, outcome, seconds, write)
        self._any_ended.set()

    async def settle_forever(self) -> None:
        while True:
            await self._any_ended.wait()
            batch = list(self._ended.values())[:BATCH]
            try:
                await self._settle(batch)
            except SERVER_ERRORS as error:
                self._outages(error)
            await self._record()
            if any(each.claim in self._ended for each in batch):
                await asyncio.sleep(RETRY_SECONDS)
            if not self._ended:
                self._any_ended.clear()

    async def _settle(self, batch: list[Ended]) -> None:
        try:
            applied = await self._repository.settle([each.write for each in batch])
        except QueryError as error:
            if len(batch) > 1:  # Usually a conflict with a wake. Don't let one job hold up all.
                await self._settle(batch[: len(batch) // 2])
                await self._settle(batch[len(batch) // 2 :])
            elif error.code != CONFLICT:
                self._refused(batch[0].claim, error)
            return
        for each in batch:
            del self._ended[each.claim]
            self._acknowledge(each, stale=each.write.generation not in applied)

    def _refused(self, claim: Claim, error: QueryError) -> None:
        """Try a few times. After that the row is unchanged, so the job will run again."""
        claim.refusals += 1
        if claim.refusals == MOST_REFUSALS:
            logger.error(
                "job_outcome_refused", **claim.lease.id._asdict(), diagnostic=diagnose(error)
            )
            if self._ended.pop(claim).outcome.kind != "crashed":
                self._keeper.abandon(claim.lease)  # Its expiry serves as the backoff.

    def _acknowledge(self, ended: Ended, stale: bool) -> None:
        claim, outcome, seconds, write = ended
        delay = write.delay
        if write.at is not None:
            delay = (write.at - claim.now).total_seconds() - seconds
        if outcome.kind != "crashed":
            due = stale or (not write.retire and delay <= 0)
            self._keeper.finish(claim.lease, "back" if due else "done")
        if delay > 0:
            self._expect(delay)
        if event := outcomes.event_for(claim.row, outcome, seconds, stale):
            payload = msgspec.json.decode(claim.row.payload)
            self._events.append((event, payload if isinstance(payload, dict) else {}))
        _log(ended, stale)

    async def _record(self) -> None:
        events, self._events = self._events, []
        try:
            if events:
                await self._history.add(events)
        except SERVER_ERRORS as error:
            for event, _ in events:
                logger.error(
                    "job_history_failed", type=event.type, key=event.key, diagnostic=diagnose(error)
                )


def _log(ended: Ended, stale: bool) -> None:
    claim, outcome, seconds, write = ended
    fields = {
        "type": claim.row.type,
        "key": claim.row.key,
        "status": outcome.kind,
        "seconds": round(seconds, 4),
        **({"stale": True} if stale else {}),
    }
    if not write.attempts:
        logger.info("job_completed", **fields)
        return
    diagnostic = outcome.failure and failure.diagnostic(outcome.failure)
    if outcome.kind == "crashed":
        logger.error("job_crashed", **fields, diagnostic=diagnostic)
    retry_in = 0 if stale else round(write.delay, 3)
    logger.warning(
        "job_retry", **fields, attempts=write.attempts, delay=retry_in, diagnostic=diagnostic
    )
