"""The one list of stores. Whatever is named here is both counted and purged.

A new store also needs a step in moves.py, or a rename will leave it behind.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from scribe_handlers.assets import state as assets
from scribe_handlers.assets.settings import NotConfigured
from scribe_handlers.maintenance import stores
from scribe_handlers.maintenance.stores import Store, table
from scribe_handlers.proposals import store as proposals
from scribe_handlers.proposals.model import TRACK
from scribe_worker import Client

BUILT_IN = tuple(type.name for type in (TRACK, *assets.TYPES))
"""The types whose keys begin with a repository's name."""

# In the order of a purge. Jobs come first, since they would refill the others. What a
# job's pass keeps, and its links to its children, go with the job.
STORES: dict[str, Callable[[Client], AbstractAsyncContextManager[Store]]] = {
    "jobs": stores.jobs,
    "job_history": stores.history(*BUILT_IN),
    "job_results": stores.results,
    "proposals": table("proposal", proposals.migrate),
    "snapshots": table("proposal_snapshot", proposals.migrate),
    "feed_events": table("proposal_event", proposals.migrate),
    "proposal_passes": table("proposal_pass", proposals.migrate),
    "asset_state": table("asset_state", assets.install),
    "asset_skips": table("asset_skip", assets.install),
    "search_documents": stores.search_documents,
    "thumbnails": stores.thumbnails,
}


@asynccontextmanager
async def open_stores(jobs: Client) -> AsyncIterator[tuple[dict[str, Store], dict[str, str]]]:
    """The stores that this deployment has, and why it lacks each of the others."""
    opened = {}
    skipped = {}
    async with AsyncExitStack() as stack:
        for name, opener in STORES.items():
            try:
                opened[name] = await stack.enter_async_context(opener(jobs))
            except NotConfigured as error:
                skipped[name] = str(error)
        yield opened, skipped
