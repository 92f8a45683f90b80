"""The connections to both servers and the adapters over them, for one event loop."""

from typing import Self

from scribe_worker._queue.hints import Hints
from scribe_worker._queue.valkey.connection import Valkey
from scribe_worker._store.surreal import schema
from scribe_worker._store.surreal.connection import Database
from scribe_worker._store.surreal.controls import Controls
from scribe_worker._store.surreal.paging import History, Jobs
from scribe_worker._store.surreal.repository import SurrealJobRepository
from scribe_worker.settings import Settings


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.repository = SurrealJobRepository(self.database, settings.realm)
        self.jobs = Jobs(self.database, settings.realm)
        self.history = History(self.database, settings.realm)
        self.controls = Controls(self.database, settings.realm)
        self.valkey = Valkey(settings)
        self.hints = Hints(self.valkey, settings)
        self.queue = self.hints.queue
        self._migrated = False

    async def ready(self) -> Self:
        """Install or upgrade the schema, the first time."""
        if not self._migrated:
            await schema.migrate(self.database)
            self._migrated = True
        return self

    async def close(self) -> None:
        await self.hints.close()
        await self.valkey.close()
        await self.database.close()

    async def __aenter__(self) -> Self:
        try:
            return await self.ready()
        except BaseException:
            await self.close()
            raise

    async def __aexit__(self, *_: object) -> None:
        await self.close()
