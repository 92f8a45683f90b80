"""JobRepository: the durable schedule, as producers and the supervisor use it."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, Protocol

import cbor2
import msgspec
from surrealdb import Null

from scribe_worker.job import Wake
from scribe_worker.records import NEVER, Failure, JobId
from scribe_worker.schedule import KEY, Schedule
from scribe_worker.store.connection import Database, statements
from scribe_worker.wakes import CheckedWake, check, encode

_SQL = statements("jobs.surql")
_DATETIME_TAG = 12


class Row(msgspec.Struct, array_like=True):
    """What a run needs of its job."""

    type: str
    key: str
    generation: str
    attempts: int
    created_at: str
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
    """Rows of a type after `at` (in nanoseconds); or, given a key, rows at `at` after that key."""

    type: str
    at: int
    key: str | None = None


class Reading(msgspec.Struct, array_like=True):
    now: str
    paused: list[str]  # Entries like "queue:default" and "type:report.export".
    rows: list[Row]


class Watch(msgspec.Struct, array_like=True):
    now: int
    paused: list[str]
    existing: set[tuple[str, str, str]]  # Type, key and creation time.


class JobRepository(Protocol):
    """One realm's jobs. `tests/contracts/test_store.py` holds an adapter to this."""

    async def wake(self, wakes: Sequence[CheckedWake]) -> None:
        """Create each job or give it a new generation, never making it later. Atomic."""

    async def ensure(self, wakes: Sequence[CheckedWake]) -> None:
        """Create the jobs that are missing, and leave the others as they are."""

    async def ensure_recurring(self, queue: str, type: str, schedule: Schedule) -> None:
        """Create a recurring type's job, or bring it forward if its schedule has changed."""

    async def scan(
        self, queue: str, cursors: Sequence[Cursor], limit: int
    ) -> list[list[tuple[int, str]]]:
        """Each cursor's next (runAt, key) pairs in order, whether due or not."""

    async def read(self, queue: str, ids: Iterable[JobId]) -> Reading:
        """Those of the jobs that exist, belong to the queue and are due."""

    async def watch(self, ids: Iterable[JobId]) -> Watch:
        """The time, what is paused, and which of the jobs still exist."""

    async def settle(self, writes: Sequence[Write]) -> set[str]:
        """Apply the writes that aren't stale, atomically, and return their generations."""


def is_paused(paused: Sequence[str], queue: str, type: str) -> bool:
    return f"queue:{queue}" in paused or f"type:{type}" in paused


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


_reading = msgspec.json.Decoder(Reading).decode
_watch = msgspec.json.Decoder(Watch).decode
_scanned = msgspec.json.Decoder(list[tuple[int, str]]).decode


class SurrealJobRepository:
    def __init__(self, database: Database, realm: str) -> None:
        self._database, self._realm = database, realm
        self._query = partial(database.query, plain=True)

    async def wake(self, wakes: Sequence[CheckedWake]) -> None:
        await self._query(_SQL["wake"], self._wake_variables(wakes))

    async def ensure(self, wakes: Sequence[CheckedWake]) -> None:
        await self._query(_SQL["ensure"], self._wake_variables(wakes))

    async def transact(
        self, sql: str, variables: dict[str, Any], wakes: Sequence[CheckedWake]
    ) -> list[Any]:
        """Run a producer's statements and the wakes in one transaction."""
        # The wakes go first: a RETURN among the statements skips the rest and still commits.
        whole = f"BEGIN; {_SQL['wake']}\n{sql}\n;COMMIT;"
        results = await self._database.query(whole, variables | self._wake_variables(wakes))
        return [_without_nulls(result) for result in results[2:-1]]

    async def ensure_recurring(self, queue: str, type: str, schedule: Schedule) -> None:
        [now] = await self._database.query(_SQL["now"])
        first = schedule.first(now)
        await self.ensure([check(Wake(type, KEY, delay=(first - now).total_seconds()), queue)])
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
            variables |= {f"type{number}": type, f"at{number}": _exact(at), f"key{number}": key}
        return [_scanned(found) for found in await self._query(sql, variables)]

    async def read(self, queue: str, ids: Iterable[JobId]) -> Reading:
        variables = {"realm": self._realm, "queue": queue, "ids": self._ids(ids)}
        return _reading((await self._query(_SQL["read"], variables))[0])

    async def watch(self, ids: Iterable[JobId]) -> Watch:
        variables = {"realm": self._realm, "ids": self._ids(ids)}
        return _watch((await self._query(_SQL["watch"], variables))[0])

    async def settle(self, writes: Sequence[Write]) -> set[str]:
        sql = ""
        variables: dict[str, str | bytes] = {}
        if retiring := [write for write in writes if write.retire]:
            sql += _SQL["retire"]
            variables["retiring"] = self._ids(write.id for write in retiring)
            variables["retiring_generations"] = as_json([write.generation for write in retiring])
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
            "id": (self._realm, *write.id),
            "generation": write.generation,
            "micros": round(write.delay * 1e6),
            "at": write.at and write.at.astimezone(UTC).isoformat(),
            "payload": write.payload and msgspec.json.decode(write.payload),
            "attempts": write.attempts,
            "lastError": write.last_error,
            "failure": msgspec.to_builtins(write.failure),
        }
        return {name: value for name, value in fields.items() if value is not None}

    def _ids(self, ids: Iterable[JobId]) -> str:
        return as_json([(self._realm, *id) for id in ids])

    def _wake_variables(self, wakes: Sequence[CheckedWake]) -> dict[str, str | bytes]:
        return {"scribe_realm": self._realm, "scribe_wakes": encode(wakes)}


def _exact(nanoseconds: int) -> cbor2.CBORTag:
    """A cursor must keep the database's nanoseconds, which Python's datetime would drop."""
    return cbor2.CBORTag(_DATETIME_TAG, divmod(nanoseconds, 10**9))


def _without_nulls(value: Any) -> Any:
    """Turn the SDK's marker for NULL into None."""
    if type(value) is dict:
        return {name: _without_nulls(item) for name, item in value.items()}
    if type(value) is list:
        return [_without_nulls(item) for item in value]
    return None if value is Null else value
