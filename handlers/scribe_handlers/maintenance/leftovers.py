"""`maintenance.leftovers`: reports what is kept about repositories that are gone.

It tallies each store by repository, strikes out the names that the directory lists, and asks
storage about the rest. The tally is a table, so memory doesn't grow with the realm, and it changes
in one transaction with the scan's position, so no page is counted twice.
"""

import time
from datetime import timedelta
from typing import Any

import msgspec

from scribe_handlers.checkpoint import Checkpoint
from scribe_handlers.database import shared_client
from scribe_handlers.maintenance import schema
from scribe_handlers.maintenance.model import Leftover, Report
from scribe_handlers.maintenance.registry import open_stores
from scribe_handlers.maintenance.stores import BATCH, Store
from scribe_handlers.storage import InvalidName, check_repository
from scribe_handlers.wiring import configured_storage
from scribe_worker import Client, Job, Next, Park, Signal

STEPS_PER_RUN = 25
SECONDS_PER_RUN = 10
TIMEOUT = 900
_VERIFIED_PER_STEP = 50

_PEEK = """encoding::json::encode(SELECT VALUE [repo, counts]
    FROM type::record("maintenance_tally", $scan..array::append($scan, ..)) LIMIT $limit)"""
_ADD = """FOR $entry IN encoding::json::decode($entries) {
    LET $tally = type::record("maintenance_tally", array::append($scan, $entry[0]));
    LET $counts = $tally.counts ?? {};
    UPSERT $tally CONTENT { repo: $entry[0], counts: object::extend(
        $counts, object::from_entries([[$store, ($counts[$store] ?? 0) + $entry[1]]])
    ) } RETURN NONE;
};"""
_STRIKE = """DELETE encoding::json::decode($entries).map(
    |$repo| type::record("maintenance_tally", array::append($scan, $repo))
);"""


class _Position(msgspec.Struct):
    report: Report
    store: str | None = None
    cursor: str | None = None


async def find_leftovers(job: Job[Report], signal: Signal) -> Next[Report] | Park[Report]:
    jobs = shared_client()
    configured_storage()  # Without it nothing could be concluded, so fail before any counting.
    await schema.install(jobs)
    checkpoint = Checkpoint(jobs, schema.PROGRESS, [job.type, job.key], _Position)
    position = await checkpoint.load()
    if position is None or position.report.request != job.payload.request:
        position = _Position(Report(job.payload.request, started_at=job.now))
    report, began = position.report, time.monotonic()
    async with open_stores(jobs) as (stores, skipped):
        if report.state in ("requested", "counting"):
            report.skipped = skipped
        scan = _Scan(jobs, job.key, checkpoint, position, stores, began + SECONDS_PER_RUN)
        for _ in range(STEPS_PER_RUN):
            signal.check()
            await scan.step()
            if report.state == "done":
                # If this outcome is discarded, the next run finds no position and scans again.
                await checkpoint.clear()
                report.finished_at = job.now + timedelta(seconds=time.monotonic() - began)
                return Park(payload=report)
            if scan.is_late():
                break
    return Next(delay=0, payload=report)


class _Scan:
    def __init__(
        self,
        jobs: Client,
        key: str,
        checkpoint: Checkpoint[_Position],
        position: _Position,
        stores: dict[str, Store],
        deadline: float,
    ) -> None:
        self._jobs, self._scan, self._checkpoint = jobs, [jobs.realm, key], checkpoint
        self._position, self._report = position, position.report
        self._stores, self._deadline = stores, deadline

    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    async def step(self) -> None:
        match self._report.state:
            case "requested":
                await self._clear()
            case "counting":
                await self._count()
            case "listing":
                await self._list()
            case _:
                await self._verify()

    async def _clear(self) -> None:
        """Drop the tally of a scan that was abandoned."""
        if not (rows := await self._peek(BATCH)):
            self._report.state = "counting"
        await self._save(_STRIKE, [repo for repo, _ in rows])

    async def _count(self) -> None:
        position, totals = self._position, self._report.stores
        if position.store not in self._stores:  # Finished, or unknown to this replica.
            waiting = (name for name in self._stores if name not in totals)
            position.store, position.cursor = next(waiting, None), None
        if (name := position.store) is None:
            self._report.state = "listing"
            await self._save()
            return
        counts, position.cursor = await self._stores[name].census(position.cursor)
        totals[name] = totals.get(name, 0) + sum(counts.values())
        if position.cursor is None:
            position.store = None
        await self._save(_ADD, [entry for entry in counts.items() if _is_name(entry[0])], name)

    async def _list(self) -> None:
        page = await configured_storage().list_repositories(self._position.cursor, limit=BATCH)
        self._report.repositories += len(page.repositories)
        for namespace, reason in page.unlisted.items():
            self._report.add_unlisted(namespace, reason)
        self._position.cursor = page.cursor
        if page.cursor is None:
            self._report.state = "verifying"
        await self._save(_STRIKE, page.repositories)

    async def _verify(self) -> None:
        if not (rows := await self._peek(_VERIFIED_PER_STEP)):
            self._report.state = "done"
            return
        asked = []
        for repo, counts in rows:
            presence = await configured_storage().presence(repo)
            if presence.state != "present":
                self._report.add_leftover(Leftover(repo, presence.state, counts, presence.reason))
            asked.append(repo)
            if self.is_late():
                break
        await self._save(_STRIKE, asked)

    async def _peek(self, limit: int) -> list[tuple[str, dict[str, int]]]:
        [found] = await self._jobs.transaction(_PEEK, {"scan": self._scan, "limit": limit})
        return msgspec.json.decode(found, type=list[tuple[str, dict[str, int]]])

    async def _save(self, sql: str = "", entries: list[Any] | None = None, store: str = "") -> None:
        encoded = msgspec.json.encode(entries).decode()
        variables = {"scan": self._scan, "entries": encoded, "store": store}
        await self._checkpoint.save(self._position, sql, variables)


def _is_name(text: str) -> bool:
    try:
        return bool(check_repository(text))
    except InvalidName:
        return False
