"""Runs a command's work on the Python API."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from scribe_handlers.api import Admin

T = TypeVar("T")


def with_admin(work: Callable[[Admin], Awaitable[T]]) -> T:
    async def main() -> T:
        async with Admin() as admin:
            return await work(admin)

    return asyncio.run(main())
