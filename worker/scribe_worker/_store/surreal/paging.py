"""Paging through a realm's jobs and history, and keeping that history."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

import msgspec

from scribe_worker._kit.surql import statements
from scribe_worker._store.surreal.connection import Database
from scribe_worker._store.surreal.repository import as_json
from scribe_worker.errors import InvalidJob
from scribe_worker.records import Event, JobId, JobRecord, Page

T = TypeVar("T")
Where = Mapping[str, str | int | bool] | None

SQL = statements(__package__, "paging.surql")
PAGE_ROWS = 500
MAX_PAGE_ROWS = 5000
EVENTS_KEPT = 50


def digests(payload: Mapping[str, Any]) -> list[str]:
    """Fingerprint a payload's scalar fields, so history can be matched without holding them."""
    return [
        hashlib.blake2b(msgspec.json.encode(pair), digest_size=12).hexdigest()
        for pair in payload.items()
        if isinstance(pair[1], str | int)
    ]


class Table(Generic[T]):
    """A table whose IDs begin with realm, type and key. Each call examines one page of it."""

    name: str
    record: type[T]

    def __init__(self, database: Database, realm: str) -> None:
        self._database, self._realm = database, realm

    def _match(self, where: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        raise NotImplementedError

    async def page(
        self,
        where: Where = None,
        type: str | None = None,
        after: str | None = None,
        limit: int = PAGE_ROWS,
        *,
        delete: bool = False,
    ) -> tuple[Page[T], datetime]:
        """A page of matches, and the database's time."""
        found, after, now = await self._examine(
            *self._filter(where), "$found", type, after, limit, delete
        )
        return Page([msgspec.convert(row, self.record) for row in found], after), now

    async def count(self, where: Where, type: str | None) -> int:
        total, after = 0, None
        while True:
            found, after, _ = await self._examine(
                *self._filter(where), "count($found)", type, after, 2000, False
            )
            total += int(found)
            if after is None:
                return total

    def _filter(self, where: Where) -> tuple[str, dict[str, Any]]:
        if not all(isinstance(value, str | int) for value in (where or {}).values()):
            raise InvalidJob(
                "where= matches payload fields that are strings, integers or booleans."
            )
        return self._match(where) if where else ("true", {})

    async def _examine(
        self,
        filter: str,
        variables: dict[str, Any],
        result: str,
        type: str | None,
        after: str | None,
        limit: int,
        delete: bool,
    ) -> tuple[Any, str | None, datetime]:
        if not 1 <= limit <= MAX_PAGE_ROWS:
            raise InvalidJob(f"A page may examine 1 to {MAX_PAGE_ROWS} rows.")
        prefix = [self._realm] if type is None else [self._realm, type]
        variables |= {"table": self.name, "prefix": prefix, "limit": limit}
        if after is not None:
            try:  # A cursor omits the prefix, so none can lead into another realm.
                variables["after"] = prefix + msgspec.json.decode(after, type=list[str | int])
            except msgspec.DecodeError:
                raise InvalidJob("after= must be the `after` of an earlier page.") from None
        bound = "$prefix" if after is None else "$after>"
        sql = SQL["page"].format(bound=bound, filter=filter, result=result)
        sql += SQL["delete_found"] if delete else ""
        results = await self._database.query(f"BEGIN;{sql}COMMIT;" if delete else sql, variables)
        last, now, found = msgspec.json.decode(results[3 if delete else 2])
        return found, last and as_json(last[len(prefix) :]), msgspec.convert(now, datetime)


class Jobs(Table[JobRecord]):
    name, record = "background_job", JobRecord

    def _match(self, where: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        clauses = [f"payload[$fields[{n}]] = $values[{n}]" for n in range(len(where))]
        return " AND ".join(clauses), {"fields": list(where), "values": list(where.values())}

    async def get(self, id: JobId) -> tuple[JobRecord | None, datetime]:
        [found] = await self._database.query(SQL["get"], {"id": [self._realm, *id]})
        now, rows = msgspec.json.decode(found, type=tuple[datetime, list[JobRecord]])
        return (rows[0] if rows else None), now


class History(Table[Event]):
    name, record = "background_job_event", Event

    def _match(self, where: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        return "digests CONTAINSALL $digests", {"digests": digests(where)}

    async def of(self, id: JobId) -> list[Event]:
        """A job's events, newest first."""
        [found] = await self._database.query(SQL["history"], {"id": [self._realm, *id]})
        return msgspec.json.decode(found, type=list[Event])[::-1]

    async def add(self, events: Sequence[tuple[Event, Mapping[str, Any]]]) -> None:
        """Store events, each with the payload it ran under, and trim their jobs' histories."""
        entries = [{"event": event, "digests": digests(payload)} for event, payload in events]
        variables = {"realm": self._realm, "entries": as_json(entries), "keep": EVENTS_KEPT}
        await self._database.query(f"BEGIN;{SQL['record']}COMMIT;", variables)

    async def expire(self, age: timedelta, after: str | None) -> str | None:
        """Delete one page's events that are older than `age` and whose job is gone."""
        expired = (
            "at < time::now() - duration::from_millis($age) AND "
            'type::record("background_job", [realm, type, key]).generation = NONE'
        )
        variables = {"age": age // timedelta(milliseconds=1)}
        return (await self._examine(expired, variables, "0", None, after, PAGE_ROWS, True))[1]
