"""What a worker does about proposals when it starts."""

from loguru import logger

from scribe_handlers.proposals.store import ProposalStore
from scribe_handlers.settings import NOT_CONFIGURED, StorageSettings
from scribe_worker import Client


async def ensure_jobs(jobs: Client) -> None:
    """Give every repository that has an active proposal its job, if it lacks one."""
    store = ProposalStore(jobs)
    if jobs.queue != store.queue:
        return
    if StorageSettings.from_env().endpoint is None:
        logger.warning("storage_not_configured", fix=NOT_CONFIGURED)
    await store.drop_old_cursors()
    after = ""
    repositories = 0
    while page := await store.tracked_after(after):
        await jobs.ensure_many(map(store.wake, page))
        after = page[-1].key
        repositories += len(page)
    logger.info("proposal_scan_completed", repositories=repositories)
