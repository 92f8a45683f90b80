"""An app's start-up checks and tasks. They are its code, so they run outside the supervisor."""

import asyncio
import random

from scribe_worker._executor.frames import Question, RunChecks, RunStartups
from scribe_worker._model import failure
from scribe_worker._model.retry import backoff
from scribe_worker._observe import log
from scribe_worker._supervisor.pool import Pool, StartFailed, why_not_started
from scribe_worker._supervisor.timing import LEAVE_SECONDS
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
        log.error("startup_task_failed", attempts=attempts, diagnostic=failure.diagnostic(failed))
        shortest = settings.retry_min_seconds
        longest = settings.retry_max_seconds
        await asyncio.sleep(backoff(attempts, shortest, longest, random.random()))
    log.info("startup_tasks_completed")


async def _run(pool: Pool, question: Question) -> Failure | None:
    try:
        executor = await pool.spawn(0, for_runs=False)
    except (StartFailed, OSError) as error:
        return why_not_started(error)
    try:
        return await executor.ask(question)
    finally:
        executor.stop(LEAVE_SECONDS)
