"""JobRepository: the durable schedule, as producers and the supervisor use it."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, Protocol

import cbor2
import msgspec
from surrealdb import Null

from scribe_worker._kit.surql import statements
from scribe_worker._model.schedule import KEY, Schedule
from scribe_worker._model.wakes import CheckedWake, as_rows, check
from scribe_worker._observe.log import Throttled
from scribe_worker._store.surreal.connection import Database
from scribe_worker.job import Wake
from scribe_worker.records import NEVER, Failure, JobId

_SQL = statements(__package__, "jobs.surql")
_RECORD_TAG = 8


class Row(msgspec.Struct, rename="camel"):
    """What a run needs of its job."""

    type: str
    key: str
    queue: str
    generation: str
    attempts: int
    run_at: datetime
    created_at: datetime
    payload: msgspec.Raw


class Write(msgspec.Struct, kw_only=True):
    """An outcome, to be applied only if the job still has this generation."""

    id: JobId
    generation: str
    retire: bool = False
    delay: float = 0
    at: datetime | None = None
    payload: bytes | None = None
    attempts: int = 0  # 0 also clears the failure.
    last_error: str | None = None
    failure: Failure | None = None


class Cursor(NamedTuple):
    """Rows of a type after `at` (in microseconds); or, given a key, rows at `at` after that key."""

    type: str
    at: int
    key: str | None = None


class Reading(NamedTuple):
    now: datetime
    paused: list[str]  # Entries like "queue:default" and "type:report.export".
    rows: list[Row]

    def due(self, queue: str) -> list[Row]:
        return [row for row in self.rows if row.queue == queue and row.run_at <= self.now]


class JobRepository(Protocol):
    """One realm's jobs. `tests/contracts/test_store.py` holds an adapter to this."""

    async def wake(self, wakes: Sequence[CheckedWake]) -> None:
        """Create each job or give it a new generation, never making it later. Atomic."""

    async def ensure(self, wakes: Sequence[CheckedWake]) -> None:
        """Create the jobs that are missing, and leave the others as they are."""

    async def ensure_recurring(
        self, queue: str, type: str, schedule: Schedule, reschedule: bool
    ) -> None:
        """Create a recurring type's job. `reschedule` also brings it forward to a new schedule."""

    async def scan(
        self, queue: str, cursors: Sequence[Cursor], limit: int
    ) -> list[list[tuple[int, str]]]:
        """Each cursor's next (runAt, key) pairs in order, whether due or not."""

    async def read(self, ids: Iterable[JobId] = ()) -> Reading:
        """The time, what is paused, and those of the jobs that exist."""

    async def settle(self, writes: Sequence[Write]) -> set[str]:
        """Apply the writes that aren't stale, atomically, and return their generations."""


def is_paused(paused: Sequence[str], queue: str, type: str) -> bool:
    return f"queue:{queue}" in paused or f"type:{type}" in paused


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


_reading = msgspec.json.Decoder(tuple[datetime, list[str], list[msgspec.Raw]]).decode
_row = msgspec.json.Decoder(Row | None).decode
_scanned = msgspec.json.Decoder(list[tuple[int, str]]).decode


class SurrealJobRepository:
    def __init__(self, database: Database, realm: str) -> None:
        self._database, self._realm = database, realm
        self._query = partial(database.query, plain=True)
        self._damaged = Throttled("job_unreadable", 10)

    async def wake(self, wakes: Sequence[CheckedWake]) -> None:
        await self._query(_SQL["wake"], await self._rows(wakes))

    async def ensure(self, wakes: Sequence[CheckedWake]) -> None:
        await self._query(_SQL["ensure"], await self._rows(wakes))

    async def transact(
        self, sql: str, variables: dict[str, Any], wakes: Sequence[CheckedWake]
    ) -> list[Any]:
        """Run a producer's statements and the wakes in one transaction."""
        # The wakes go first: a RETURN among the statements skips the rest and still commits.
        whole = f"BEGIN; {_SQL['wake']}\n{sql}\n;COMMIT;"
        results = await self._database.query(whole, variables | await self._rows(wakes))
        return [_without_nulls(result) for result in results[2:-1]]

    async def ensure_recurring(
        self, queue: str, type: str, schedule: Schedule, reschedule: bool
    ) -> None:
        now = (await self.read()).now
        first = schedule.first(now)
        await self.ensure([check(Wake(type, KEY, delay=(first - now).total_seconds()), queue)])
        if not reschedule:
            return
        identity = {"realm": self._realm, "type": type, "key": KEY}
        await self._database.query(
            _SQL["reschedule"],
            {**identity, "schedule": str(schedule), "first": first, "never": NEVER},
        )

    async def scan(
        self, queue: str, cursors: Sequence[Cursor], limit: int
    ) -> list[list[tuple[int, str]]]:
        sql = ""
        variables: dict[str, Any] = {"realm": self._realm, "queue": queue, "limit": limit}
        for number, (type, at, key) in enumerate(cursors):
            sql += _SQL["scan_after" if key is None else "scan_ties"].replace("#", str(number))
            at += key is None
            variables |= {f"type{number}": type, f"at{number}": at, f"key{number}": key}
        return [_scanned(found) for found in await self._query(sql, variables)]

    async def read(self, ids: Iterable[JobId] = ()) -> Reading:
        ids = list(ids)
        pause = cbor2.CBORTag(_RECORD_TAG, ("background_job_pause", self._realm))
        variables = {"pause": pause, "ids": [self._record(id) for id in ids]}
        now, paused, found = _reading((await self._query(_SQL["read"], variables))[0])
        rows: list[Row] = []
        for id, raw in zip(ids, found, strict=True):
            try:
                rows += filter(None, [_row(raw)])
            except msgspec.ValidationError as error:  # Edited by hand. The others must still run.
                self._damaged(error, type=id.type, key=id.key)
        return Reading(now, paused, rows)

    async def settle(self, writes: Sequence[Write]) -> set[str]:
        sql = ""
        variables: dict[str, Any] = {}
        if retiring := [write for write in writes if write.retire]:
            sql += _SQL["retire"]
            variables["retiring"] = [self._record(write.id) for write in retiring]
            variables["generations"] = [write.generation for write in retiring]
        if updates := [self._update(write) for write in writes if not write.retire]:
            sql += _SQL["update"]
            variables["updates"] = cbor2.dumps(updates)
        # One busy job can make a large batch conflict for ever, so the caller splits it instead.
        results = await self._query(
            f"BEGIN;{sql}COMMIT;", variables, retry_conflicts=len(writes) == 1
        )
        return {each for found in results if found for each in msgspec.json.decode(found)}

    def _update(self, write: Write) -> dict[str, Any]:
        fields = {
            "id": self._record(write.id),
            "generation": write.generation,
            "micros": round(write.delay * 1e6),
            "at": write.at and write.at.astimezone(UTC).isoformat(),
            "payload": write.payload and msgspec.json.decode(write.payload),
            "attempts": write.attempts,
            "lastError": write.last_error,
            "failure": msgspec.to_builtins(write.failure),
        }
        return {name: value for name, value in fields.items() if value is not None}

    def _record(self, id: JobId) -> cbor2.CBORTag:
        return cbor2.CBORTag(_RECORD_TAG, ("background_job", (self._realm, *id)))

    async def _rows(self, wakes: Sequence[CheckedWake]) -> dict[str, bytes]:
        now = (await self.read()).now if any(wake.micros for wake in wakes) else None
        return {"scribe_rows": as_rows(wakes, self._realm, now)}


def _without_nulls(value: Any) -> Any:
    """Turn the SDK's marker for NULL into None."""
    if type(value) is dict:
        return {name: _without_nulls(item) for name, item in value.items()}
    if type(value) is list:
        return [_without_nulls(item) for item in value]
    return None if value is Null else value
