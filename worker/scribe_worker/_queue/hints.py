"""A producer's best-effort word to Valkey that a job is due. The dispatcher is the guarantee."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from scribe_worker._queue.valkey.connection import Valkey
from scribe_worker._queue.valkey.queue import ValkeyJobQueue
from scribe_worker.errors import ConfigError, Unavailable
from scribe_worker.records import JobId
from scribe_worker.settings import Settings

MOST_PENDING = 100_000
QUIET_SECONDS = 1.0  # After a failure, hints are dropped for this long.
FLUSH_SECONDS = 0.5


class Hints:
    """Sends in the background, so that a wake never waits for Valkey."""

    def __init__(self, valkey: Valkey, settings: Settings) -> None:
        self._valkey, self._settings = valkey, settings
        self._queues: dict[str, ValkeyJobQueue] = {}
        self._pending: defaultdict[str, list[JobId]] = defaultdict(list)
        self._sender: asyncio.Task[None] | None = None
        self._quiet_until = 0.0

    def queue(self, name: str) -> ValkeyJobQueue:
        if name not in self._queues:
            self._queues[name] = ValkeyJobQueue(self._valkey, self._settings, name)
        return self._queues[name]

    def add(self, queue: str, id: JobId) -> None:
        if time.monotonic() < self._quiet_until or len(self._pending[queue]) >= MOST_PENDING:
            return
        self._pending[queue].append(id)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    async def close(self) -> None:
        if self._sender is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._sender, FLUSH_SECONDS)

    async def _send(self) -> None:
        try:
            while self._pending:
                queue, ids = self._pending.popitem()
                await self.queue(queue).enqueue(ids)
        except (Unavailable, ConfigError):
            self._pending.clear()
            self._quiet_until = time.monotonic() + QUIET_SECONDS
