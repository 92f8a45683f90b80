"""A job's progress in a row of its own, since a wake or a crash discards a returned payload."""

import uuid
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import msgspec

from scribe_worker import Client, PublicError, QueryError

T = TypeVar("T")

_OVERTAKEN = "checkpoint_overtaken"
# An IF can't read a row through a variable: the engine answers "Specify a database to use".
_FENCE = f"""
LET $row = type::record($table, $id);
LET $stored = $row.version ?? "";
IF $stored != $version {{ THROW "{_OVERTAKEN}" }};
"""
_SAVE = "UPSERT $row SET version = $next, state = encoding::json::decode($state) RETURN NONE;"
_LOAD = """encoding::json::encode(
    SELECT VALUE [version, state] FROM type::record($table, $id) WHERE version != NONE
)"""


class Overtaken(PublicError):
    """Delivery is at least once, so two runs of a job can overlap. The slower one ends here."""

    def __init__(self) -> None:
        super().__init__("Another run has moved this job on; it will resume", code=_OVERTAKEN)


class Checkpoint(Generic[T]):
    """The row `table:[realm, *key]`. A write raises `Overtaken` if it changed since `load`."""

    def __init__(self, jobs: Client, table: str, key: list[str], type: type[T]) -> None:
        self._jobs, self._type = jobs, type
        self._row = {"table": table, "id": [jobs.realm, *key]}
        self._version = ""

    async def load(self) -> T | None:
        [found] = await self._jobs.transaction(_LOAD, self._row)
        rows = msgspec.json.decode(found)
        self._version = rows[0][0] if rows else ""
        return msgspec.convert(rows[0][1], self._type) if rows else None

    async def save(
        self, state: T, sql: str = "", variables: Mapping[str, Any] | None = None
    ) -> None:
        """Store `state`, and run `sql` in the same transaction."""
        version = uuid.uuid4().hex
        encoded = msgspec.json.encode(state).decode()
        await self._write(_SAVE + sql, {**(variables or {}), "next": version, "state": encoded})
        self._version = version

    async def clear(self) -> None:
        await self._write("DELETE $row;", {})
        self._version = ""

    async def _write(self, sql: str, variables: dict[str, Any]) -> None:
        try:
            fence = {**self._row, "version": self._version}
            await self._jobs.transaction(_FENCE + sql, variables | fence)
        except QueryError as error:
            if _OVERTAKEN in str(error):
                raise Overtaken from None
            raise
