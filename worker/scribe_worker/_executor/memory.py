"""Where a run keeps what its pass remembers."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

import msgspec

from scribe_worker._executor.frames import Run
from scribe_worker._model.rows import Row
from scribe_worker._model.wakes import CheckedWake
from scribe_worker._store.protocol import PassWrite, Statements, StoredChild
from scribe_worker.client import Client
from scribe_worker.records import JobId


class Memory(Protocol):
    """A write returns False if another run has moved the pass on."""

    async def save(
        self,
        client: Client,
        value: bytes,
        statements: Statements | None,
        wakes: Sequence[CheckedWake],
    ) -> bool: ...

    async def wait(
        self, client: Client, wakes: Sequence[CheckedWake], timeout: float | None
    ) -> bool: ...

    async def children(self, client: Client) -> list[StoredChild] | None: ...


class StoredMemory:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._step = run.pass_step

    async def save(
        self,
        client: Client,
        value: bytes,
        statements: Statements | None,
        wakes: Sequence[CheckedWake],
    ) -> bool:
        backend = await client._ready()
        save = backend.store.passes.save
        won = await backend.commit(
            wakes, lambda now: save(self._write(wakes, now), value, statements)
        )
        if won:
            self._step += 1
        return won

    async def wait(
        self, client: Client, wakes: Sequence[CheckedWake], timeout: float | None
    ) -> bool:
        backend = await client._ready()
        wait = backend.store.passes.wait
        return await backend.commit(wakes, lambda now: wait(self._write(wakes, now), timeout))

    async def children(self, client: Client) -> list[StoredChild] | None:
        run = self._run
        if run.pass_ is None or run.pass_.wait is None:
            return None
        backend = await client._ready()
        return await backend.store.passes.children(JobId(run.type, run.key), wait=run.pass_.wait)

    def _write(self, wakes: Sequence[CheckedWake], now: datetime | None) -> PassWrite:
        return PassWrite(self._row(), self._step, self._run.name, wakes, now)

    def _row(self) -> Row:
        run = self._run
        return Row(
            type=run.type,
            key=run.key,
            queue=run.queue,
            generation=run.generation,
            attempts=run.attempts,
            run_at=run.now,
            created_at=run.created_at,
            payload=msgspec.Raw(run.payload),
            parents=run.parents,
        )
