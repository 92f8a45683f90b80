"""`assets.index`: keeps the search index in step with a default branch."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from scribe_handlers.assets.changes import Change, sizes
from scribe_handlers.assets.documents import Documents, open_documents
from scribe_handlers.assets.follow import follow
from scribe_handlers.assets.state import Assets
from scribe_handlers.storage import LocalRepository
from scribe_worker import Job, Next, Signal

_STRAYS_PER_RUN = 5000


async def index_assets(job: Job[Assets], signal: Signal) -> Next[Assets]:
    @asynccontextmanager
    async def opener() -> AsyncIterator[_Indexer]:
        async with open_documents(job.realm) as documents:
            yield _Indexer(job, documents)

    return await follow(job, signal, opener)


class _Indexer:
    batch_size = 500

    def __init__(self, job: Job[Assets], documents: Documents) -> None:
        self._job = job
        self._repo = job.payload.repo
        self._documents = documents

    async def identity(self) -> str:
        return await self._documents.ensure_index()

    def wants(self, change: Change) -> bool:
        return True

    async def apply(self, local: LocalRepository, batch: Sequence[Change], stamp: int) -> None:
        known = await sizes(local, self._repo, batch)
        written = await self._documents.write(self._repo, batch, known, stamp)
        self._job.count(processed=len(batch) - len(written.errors), failed=len(written.errors))
        written.check()

    async def finish(self, stamp: int, *, whole: bool) -> bool:
        if not whole:
            await self._documents.refresh()
            return True
        # A pass over every file has stamped all that still exist.
        strays = await self._documents.ids(self._repo, _STRAYS_PER_RUN, older_than=stamp)
        if strays:
            written = await self._documents.delete(strays, stamp)
            self._job.count(processed=written.changed, failed=len(written.errors))
            written.check()
        return not strays
