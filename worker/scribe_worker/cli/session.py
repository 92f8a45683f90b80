"""How a command that is not a worker reaches the servers."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from scribe_worker._backend import Backend
from scribe_worker.cli.root import flags_with
from scribe_worker.settings import Settings, producer_settings

T = TypeVar("T")


def command_settings(**flags: object) -> Settings:
    """A setting that only workers use can't stop a command, however wrong it is."""
    return producer_settings(**flags_with(**flags))


def with_backend(settings: Settings, work: Callable[[Backend], Awaitable[T]]) -> T:
    async def main() -> T:
        async with Backend(settings) as backend:
            return await work(backend)

    return asyncio.run(main())
