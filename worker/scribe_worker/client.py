"""The producer's API."""

import asyncio
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from scribe_worker._model import validation
from scribe_worker._model.wakes import CheckedWake, as_statement, check
from scribe_worker.errors import InvalidJob
from scribe_worker.job import Wake
from scribe_worker.records import Event, JobId, JobRecord, Page
from scribe_worker.settings import Settings, producer_settings

if TYPE_CHECKING:
    from scribe_worker._backend import Backend

Where = Mapping[str, str | int | bool]

BATCH_WAKES = 1000
BATCH_BYTES = 2 * 1024 * 1024


def connect(**settings: object) -> "Client":
    """Return a client with the worker's settings. Keywords override them: `realm="acme"`.

    It connects on first use, or on entering `async with`, and reconnects by itself.
    """
    return Client(producer_settings(**settings))


class Client:
    """One realm's jobs. Get one from `connect()`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._servers: Backend | None = None
        self._home: tuple[int, asyncio.AbstractEventLoop] | None = None

    @property
    def realm(self) -> str:
        return self._settings.realm

    @property
    def queue(self) -> str:
        """Where new jobs go unless a wake names a queue."""
        return self._settings.queue

    async def wake(
        self,
        type: str,
        key: str,
        *,
        payload: Any = None,
        delay: float = 0,
        queue: str | None = None,
    ) -> None:
        """Have a job run no later than `delay` seconds from now, creating it if need be."""
        await self.wake_many([Wake(type, key, payload, delay, queue)])

    async def wake_many(self, wakes: Iterable[Wake]) -> None:
        """Check all the wakes, then commit them up to a thousand at a time."""
        for batch in _batches(self._check(wakes)):
            servers = await self._ready()
            await servers.repository.wake(batch)
            _hint(servers, batch)

    async def ensure(
        self,
        type: str,
        key: str,
        *,
        payload: Any = None,
        delay: float = 0,
        queue: str | None = None,
    ) -> None:
        """Create a job if it is missing. An existing one keeps its time, payload and backoff."""
        await self.ensure_many([Wake(type, key, payload, delay, queue)])

    async def ensure_many(self, wakes: Iterable[Wake]) -> None:
        for batch in _batches(self._check(wakes)):
            servers = await self._ready()
            await servers.repository.ensure(batch)
            _hint(servers, batch)

    async def transaction(
        self, sql: str, variables: Mapping[str, Any] | None = None, *, wakes: Iterable[Wake] = ()
    ) -> list[Any]:
        """Run SurrealQL statements and wakes all or nothing, retrying conflicts.

        Leave out BEGIN and COMMIT. Returns each statement's result; THROW raises QueryError.
        """
        checked = self._check(wakes)
        servers = await self._ready()
        results = await servers.repository.transact(sql, dict(variables or {}), checked)
        _hint(servers, checked)
        return results

    def wake_sql(
        self,
        type: str,
        key: str,
        *,
        payload: Any = None,
        delay: float = 0,
        queue: str | None = None,
    ) -> tuple[str, dict[str, str]]:
        """Return a statement and its variables, for a transaction that you run yourself."""
        return as_statement(check(Wake(type, key, payload, delay, queue), self.queue), self.realm)

    async def migrate(self, name: str, migrations: Sequence[str]) -> None:
        """Bring a schema of your own up to date: each step once, however many clients try."""
        from scribe_worker._store.surreal import schema

        if not validation.is_name(name) or name == schema.NAME or isinstance(migrations, str):
            raise InvalidJob("migrate takes your schema's own name and a list of SurrealQL steps.")
        await schema.migrate((await self._ready()).database, name, migrations)

    async def get(self, type: str, key: str) -> JobRecord | None:
        return (await (await self._ready()).jobs.get(JobId.checked(type, key)))[0]

    async def history(self, type: str, key: str) -> list[Event]:
        """A job's recorded runs, newest first."""
        return await (await self._ready()).history.of(JobId.checked(type, key))

    async def list_jobs(
        self,
        where: Where | None = None,
        *,
        type: str | None = None,
        after: str | None = None,
        limit: int = 500,
    ) -> Page[JobRecord]:
        """Examine `limit` jobs, by type and key, for those whose payload has `where`'s fields."""
        return (await (await self._ready()).jobs.page(where, type, after, limit))[0]

    async def list_history(
        self,
        where: Where | None = None,
        *,
        type: str | None = None,
        after: str | None = None,
        limit: int = 500,
    ) -> Page[Event]:
        """As `list_jobs`, matching the payload that each run began with."""
        return (await (await self._ready()).history.page(where, type, after, limit))[0]

    async def count_jobs(self, where: Where | None = None, *, type: str | None = None) -> int:
        return await (await self._ready()).jobs.count(where, type)

    async def count_history(self, where: Where | None = None, *, type: str | None = None) -> int:
        return await (await self._ready()).history.count(where, type)

    async def delete_jobs(
        self, where: Where, *, type: str | None = None, after: str | None = None, limit: int = 500
    ) -> Page[JobRecord]:
        """Delete and return the page that `list_jobs` would give. Running jobs are stopped."""
        table = (await self._ready()).jobs
        return (await table.page(_narrow(where), type, after, limit, delete=True))[0]

    async def delete_history(
        self, where: Where, *, type: str | None = None, after: str | None = None, limit: int = 500
    ) -> Page[Event]:
        table = (await self._ready()).history
        return (await table.page(_narrow(where), type, after, limit, delete=True))[0]

    async def close(self) -> None:
        servers, self._servers = self._servers, None
        if servers is not None and self._home == _here():
            await servers.close()

    async def __aenter__(self) -> Self:
        try:
            await self._ready()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ready(self) -> "Backend":
        # A connection belongs to one process and loop; a client made at import outlives both.
        if self._servers is None or self._home != _here():
            # The drivers are some 45 MB, which an app should not pay until it uses them.
            from scribe_worker._backend import Backend

            self._servers, self._home = Backend(self._settings), _here()
        return await self._servers.ready()

    def _check(self, wakes: Iterable[Wake]) -> list[CheckedWake]:
        return [check(wake, self.queue) for wake in wakes]


def _here() -> tuple[int, asyncio.AbstractEventLoop]:
    return os.getpid(), asyncio.get_running_loop()


def _narrow(where: Where) -> Where:
    if not where:
        raise InvalidJob("Name at least one payload field to delete by.")
    return where


def _hint(servers: "Backend", wakes: Iterable[CheckedWake]) -> None:
    for wake in wakes:
        if not wake.micros:
            servers.hints.add(wake.queue, JobId(wake.type, wake.key))


def _batches(wakes: list[CheckedWake]) -> Iterator[list[CheckedWake]]:
    batch: list[CheckedWake] = []
    size = 0
    for wake in wakes:
        batch.append(wake)
        size += len(wake.payload or b"")
        if len(batch) == BATCH_WAKES or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
