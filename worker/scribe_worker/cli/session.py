"""How a command reaches the servers."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from scribe_worker._backend import Backend
from scribe_worker.settings import Settings

T = TypeVar("T")


def with_backend(settings: Settings, work: Callable[[Backend], Awaitable[T]]) -> T:
    async def main() -> T:
        async with Backend(settings) as backend:
            return await work(backend)

    return asyncio.run(main())
