"""Small pieces that the supervisor's loops share."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from scribe_worker.errors import ConfigError, QueryError, Unavailable
from scribe_worker.log import VALKEY_ERROR_SECONDS, Throttled
from scribe_worker.queue.connection import ValkeyUnavailable

SERVER_ERRORS = (Unavailable, QueryError, ConfigError)  # ConfigError: a password has changed.


class Outages:
    """Logs server errors without flooding the log."""

    def __init__(self) -> None:
        self.valkey = Throttled("valkey_error", VALKEY_ERROR_SECONDS)
        self.queue = Throttled("queue_unavailable", 10)

    def __call__(self, error: Exception) -> None:
        """Note that dispatching or settling could not go on."""
        if isinstance(error, ValkeyUnavailable):
            self.valkey(error)
        self.queue(error)


async def wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel until it takes: Python 3.11's `wait_for`, which the SDK uses, can swallow one."""
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        _, pending = await asyncio.wait(pending, timeout=0.1)
