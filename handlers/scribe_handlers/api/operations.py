"""Follows a maintenance job, whose payload is its report."""

import asyncio
from collections.abc import AsyncIterator
from typing import Generic, TypeVar

import msgspec

from scribe_handlers.maintenance.model import Purge, Rename, Report
from scribe_worker import Client, JobRecord, JobType, PublicError

R = TypeVar("R", Report, Purge, Rename)

_POLL_SECONDS = 0.2


class OperationFailed(PublicError):
    """The job failed and will retry, or there is no such job."""


class Operation(Generic[R]):
    """A scan, a purge or a rename. A worker does it, whether or not anyone waits."""

    def __init__(
        self, jobs: Client, type: JobType[R, None], key: str, old_failures: int = 0
    ) -> None:
        self._jobs = jobs
        self._type: JobType[R, None] = type
        self._key = key
        self._old_failures = old_failures

    async def read(self) -> R:
        """The report so far. Its `finished_at` is set once it is complete."""
        job = await self._job()
        return self._report_of(job)

    async def follow(self) -> AsyncIterator[R]:
        """The report each time that it changes. The last one is complete."""
        shown = None
        while True:
            job = await self._job()
            if job.payload != shown:
                shown = job.payload
                yield self._report_of(job)
            if job.parked:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def wait(self) -> R:
        """The complete report. It waits for a worker as long as it takes."""
        async for report in self.follow():
            last = report
        return last

    def _report_of(self, job: JobRecord) -> R:
        report: R = msgspec.convert(job.payload, self._type.payload)
        return report

    async def _job(self) -> JobRecord:
        job = await self._jobs.get(self._type, self._key)
        if job is None:
            raise OperationFailed(f"There is no {self._type} job to read; start one first.")
        # A wake leaves earlier failures on the row until a run succeeds. Only another one is news.
        if job.attempts > self._old_failures and not job.parked:
            raise OperationFailed(
                f"{job.type} failed, and will retry: {failure_of(job)}",
                code=job.failure.code if job.failure else None,
            )
        self._old_failures = min(self._old_failures, job.attempts)
        return job


async def start(jobs: Client, type: JobType[R, None], key: str, payload: R) -> Operation[R]:
    earlier = await jobs.get(type, key)
    await jobs.wake(type, key, payload=payload)
    return Operation(jobs, type, key, earlier.attempts if earlier else 0)


def failure_of(job: JobRecord) -> str:
    if job.failure is None:
        return job.last_error or ""
    code = f" ({job.failure.code})" if job.failure.code else ""
    return f"{job.failure.message or job.failure.error_class}{code}"
