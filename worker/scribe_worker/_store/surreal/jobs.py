"""The durable schedule on SurrealDB."""

import math
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from scribe_worker._model.hints import Hint, Place
from scribe_worker._model.rows import Row, Write
from scribe_worker._model.wakes import CheckedWake
from scribe_worker._observe.log import Throttled
from scribe_worker._store.protocol import Cursor, Fate, Reading, Recurring, Scanned
from scribe_worker._store.surreal import queries, settling
from scribe_worker._store.surreal import wakes as formats
from scribe_worker._store.surreal.passes import SurrealPasses
from scribe_worker._store.surreal.queries import FEW_ROWS
from scribe_worker._store.surreal.realm import Realm
from scribe_worker.records import JobId, Progress

_SQL = queries.load("jobs.surql")

_decode_realm = msgspec.json.Decoder(tuple[datetime, list[str], list[str]]).decode
_decode_rows = msgspec.json.Decoder(list[Row | None]).decode
_decode_scanned = msgspec.json.Decoder(list[Scanned]).decode


class SurrealJobs:
    def __init__(self, realm: Realm, passes: SurrealPasses) -> None:
        self._realm = realm
        self._passes = passes
        self._damaged = Throttled("job_unreadable", 10)

    async def now(self) -> datetime:
        return (await self.read()).now

    async def wake(self, wakes: Sequence[CheckedWake], now: datetime | None) -> None:
        rows = formats.variables(wakes, self._realm.name, now)
        await self._realm.query(formats.statement(wakes), rows)

    async def ensure(self, wakes: Sequence[CheckedWake], now: datetime | None) -> None:
        await self._realm.query(formats.ENSURE, formats.variables(wakes, self._realm.name, now))

    async def reschedule(self, jobs: Sequence[Recurring]) -> None:
        entries = [
            {"id": self._realm.job(job.id), "schedule": job.schedule, "first": job.first}
            for job in jobs
        ]
        await self._realm.query(_SQL["reschedule"], {"jobs": entries})

    async def unhinted(self) -> AsyncIterator[tuple[str, Hint]]:
        last = None
        async for bell in self._realm.database.live(_SQL["unhinted"], {"realm": self._realm.name}):
            if bell["id"] == last:  # Each row is reported as it is made and as it is deleted.
                continue
            last = bell["id"]
            queue, type, key, priority, group, micros = bell["hint"]
            yield queue, Hint(JobId(type, key), Place(priority, group), micros / 1e6)

    async def earliest(self, queue: str, types: Iterable[str]) -> dict[str, int]:
        # One page of the index answers for every type that it passes, so a realm of many small
        # or empty types takes few statements. Each round starts at four times as many places.
        wanted = set(types)
        unknown = sorted(wanted)
        found: dict[str, int] = {}
        places = 1
        while unknown:
            starts = unknown[:: math.ceil(len(unknown) / places)]
            for start, rows in zip(starts, await self._heads(queue, starts), strict=True):
                for row in rows:
                    if row["type"] in wanted:
                        found.setdefault(row["type"], row["runAtMicros"])
                end = rows[-1]["type"] if len(rows) == FEW_ROWS else "~"  # After any name.
                unknown = [type for type in unknown if not start <= type <= end]
            places *= 4
        return found

    async def scan(self, queue: str, cursors: Sequence[Cursor], limit: int) -> list[list[Scanned]]:
        sql = ""
        variables: dict[str, Any] = {"realm": self._realm.name, "queue": queue, "limit": limit}
        for number, cursor in enumerate(cursors):
            variables[f"type{number}"] = cursor.type
            if cursor.key is None:
                statement = _SQL["scan_after"]
                variables[f"at{number}"] = cursor.at + 1  # See jobs.surql on using >.
            else:
                statement = _SQL["scan_ties"]
                variables[f"at{number}"] = cursor.at
                variables[f"key{number}"] = cursor.key
            sql += statement.replace("#", str(number))
        return [_decode_scanned(found) for found in await self._realm.query(sql, variables)]

    async def read(self, ids: Iterable[JobId] = ()) -> Reading:
        batches = list(queries.chunks(list(ids), FEW_ROWS))
        variables: dict[str, Any] = {
            "pause": queries.record("background_job_pause", self._realm.name),
            "realm": queries.record("background_job_realm", self._realm.name),
        }
        for number, batch in enumerate(batches):
            variables[f"ids{number}"] = [self._realm.job(id) for id in batch]
        # The time is read last, so that it is never earlier than a wake that the rows show.
        sql = queries.numbered(_SQL["read_rows"], len(batches)) + _SQL["read_realm"]
        *found, realm = await self._realm.query(sql, variables)
        now, paused, result_types = _decode_realm(realm)
        rows = []
        for batch, encoded in zip(batches, found, strict=True):
            rows += self._decode(batch, encoded)
        return Reading(now, paused, rows, result_types)

    async def note_progress(self, reports: Sequence[tuple[Row, Progress]]) -> None:
        entries = [
            {
                "id": self._realm.job(row.id),
                "created": row.created_at,
                "progress": msgspec.to_builtins(progress),
            }
            for row, progress in reports
        ]
        await self._realm.query(_SQL["progress"], {"reports": entries}, retry_conflicts=False)

    async def settle(self, writes: Sequence[Write]) -> list[Fate]:
        fates, links = await settling.settle(self._realm, writes)
        await self._passes.resume_parents(links)
        return fates

    async def _heads(self, queue: str, starts: Sequence[str]) -> list[Any]:
        variables = {"realm": self._realm.name, "queue": queue, "limit": FEW_ROWS}
        variables |= {f"type{number}": type for number, type in enumerate(starts)}
        return await self._realm.query(queries.numbered(_SQL["heads"], len(starts)), variables)

    def _decode(self, ids: Sequence[JobId], encoded: str) -> list[Row]:
        try:
            return [row for row in _decode_rows(encoded) if row is not None]
        except msgspec.ValidationError:
            pass  # One was edited by hand. The others must still run.
        rows = []
        for id, raw in zip(ids, msgspec.json.decode(encoded, type=list[msgspec.Raw]), strict=True):
            try:
                row = msgspec.json.decode(raw, type=Row | None)
            except msgspec.ValidationError as error:
                self._damaged(error, type=id.type, key=id.key)
                continue
            if row is not None:
                rows.append(row)
        return rows
