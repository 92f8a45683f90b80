"""What all the runs in one executor share: clients, and the app's lifespans."""

import asyncio
import inspect
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import cached_property
from typing import Any

from scribe_worker._model.registry import Registry
from scribe_worker.blocking import BlockingClient
from scribe_worker.client import Client
from scribe_worker.errors import ConfigError
from scribe_worker.settings import Settings


class Process:
    def __init__(self, registry: Registry, settings: Settings) -> None:
        self.registry = registry
        self.settings = settings
        self.resources: dict[str, Any] = {}

    @cached_property
    def client(self) -> Client:
        return Client(self.settings)

    @cached_property
    def blocking_client(self) -> BlockingClient:
        # A Client of its own, since a connection belongs to one event loop.
        return BlockingClient(Client(self.settings))

    @property
    def needs_loop(self) -> bool:
        """Whether any lifespan is async. If none is, they run outside an event loop."""
        return any(map(inspect.isasyncgenfunction, self.registry.lifespans))

    def enter_plain(self, stack: ExitStack) -> None:
        for lifespan in self.registry.lifespans:
            self._keep(stack.enter_context(contextmanager(lifespan)()))

    async def live(self, opened: asyncio.Future[None], leaving: asyncio.Event) -> None:
        """Hold the lifespans open in one task, as task groups and cancel scopes require."""
        async with AsyncExitStack() as stack:
            for lifespan in self.registry.lifespans:
                if inspect.isasyncgenfunction(lifespan):
                    self._keep(await stack.enter_async_context(asynccontextmanager(lifespan)()))
                else:
                    self._keep(stack.enter_context(contextmanager(lifespan)()))
            opened.set_result(None)
            await leaving.wait()

    async def close_client(self) -> None:
        """Send the hints that are still pending."""
        if "client" in vars(self):
            await self.client.close()

    def close_blocking_client(self) -> None:
        if "blocking_client" in vars(self):
            self.blocking_client.close()

    def _keep(self, yielded: object) -> None:
        if not isinstance(yielded, Mapping | None):
            raise ConfigError("A lifespan must yield a dict of resources, or nothing.")
        self.resources.update(yielded or {})
