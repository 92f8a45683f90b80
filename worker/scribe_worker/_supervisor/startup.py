"""An app's start-up checks and tasks. They are its code, so they run outside the supervisor."""

import asyncio
import random

from loguru import logger

from scribe_worker._executor.frames import Request, RunChecks, RunStartups
from scribe_worker._model import failure
from scribe_worker._supervisor.outcomes import backoff
from scribe_worker._supervisor.pool import Pool, StartFailed
from scribe_worker.errors import ConfigError
from scribe_worker.records import Failure
from scribe_worker.settings import Settings


async def run_checks(pool: Pool, settings: Settings) -> None:
    try:
        async with asyncio.timeout(settings.start_seconds):
            failed = await _run(pool, RunChecks())
    except TimeoutError:
        raise ConfigError(
            "The app's start-up checks did not finish in time; raise WORKER_START_SECONDS."
        ) from None
    if failed is not None:
        raise ConfigError(failed.message or f"A start-up check failed: {failure.summary(failed)}.")


async def run_tasks(pool: Pool, settings: Settings) -> None:
    attempts = 0
    while (failed := await _run(pool, RunStartups())) is not None:
        attempts += 1
        logger.error(
            "startup_task_failed", attempts=attempts, diagnostic=failure.diagnostic(failed)
        )
        bounds = settings.retry_min_seconds, settings.retry_max_seconds
        await asyncio.sleep(backoff(attempts, *bounds, random.random()))
    logger.info("startup_tasks_completed")


async def _run(pool: Pool, request: Request) -> Failure | None:
    try:
        executor = await pool.spawn(0)
    except (StartFailed, OSError) as error:
        return failure.describe(error)
    try:
        outcome = await asyncio.shield(executor.run(request))
    finally:
        executor.stop(1)
    return executor.crash if outcome is None else outcome.failure
