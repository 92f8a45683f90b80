"""Proposal tracking's setting, and what a worker does about proposals when it starts."""

import os
from contextlib import suppress

from loguru import logger

from scribe_handlers.proposals.store import ProposalStore
from scribe_handlers.settings import NOT_CONFIGURED, StorageSettings
from scribe_worker import Client, ConfigError


def check_interval() -> float:
    """The seconds between passes. Raises `ConfigError` for a setting that is out of range."""
    text = os.environ.get("PROPOSAL_CHECK_INTERVAL_SECONDS", "").strip() or "30"
    with suppress(ValueError):
        if 5 <= (seconds := float(text)) <= 3600:
            return seconds
    raise ConfigError(
        f"PROPOSAL_CHECK_INTERVAL_SECONDS must be a number from 5 to 3600, not {text[:40]!r}."
    )


async def ensure_jobs(jobs: Client) -> None:
    """Give every repository that has an active proposal its job, if it lacks one."""
    store = ProposalStore(jobs)
    if jobs.queue != store.queue:
        return
    if StorageSettings.from_env().endpoint is None:
        logger.warning("storage_not_configured", fix=NOT_CONFIGURED)
    after, repositories = "", 0
    while page := await store.tracked_after(after):
        await jobs.ensure_many(map(store.wake, page))
        after = page[-1].key
        repositories += len(page)
    logger.info("proposal_scan_completed", repositories=repositories)
