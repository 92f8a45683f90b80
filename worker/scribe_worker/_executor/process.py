"""What all the runs in one executor share: clients, and what the app's lifespans yielded."""

from functools import cached_property
from typing import Any

from scribe_worker._executor.stepping import OnLoop
from scribe_worker._model.registry import Registry
from scribe_worker.blocking import BlockingClient
from scribe_worker.client import Client
from scribe_worker.settings import Settings


class Process:
    def __init__(
        self, registry: Registry, settings: Settings, client_class: type[Client] = Client
    ) -> None:
        self.registry = registry
        self.settings = settings
        self.resources: dict[str, Any] = {}
        self._client_class = client_class

    @cached_property
    def client(self) -> Client:
        return self._client_class(self.settings)

    @cached_property
    def blocking_client(self) -> BlockingClient:
        # A Client of its own, since a connection belongs to one event loop.
        return BlockingClient(self._client_class(self.settings))

    async def close_clients(self, on_loop: OnLoop) -> None:
        """Send the hints that are still pending."""
        if "client" in vars(self):
            await on_loop(self.client.close())
        if "blocking_client" in vars(self):
            self.blocking_client.close()
