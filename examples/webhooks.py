"""Delivers tenants' webhooks, so that none of them can crowd out another or flood its endpoint."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import msgspec

from scribe_worker import App, Client, GiveUp, Job, JobType, Limit, Retry, Signal

LONGEST_WAIT = 86400

app = App()


class Delivery(msgspec.Struct):
    url: str
    event: dict[str, Any]


DELIVER = JobType("webhook.deliver", payload=Delivery)


async def send(jobs: Client, tenant: str, event_id: str, delivery: Delivery) -> None:
    await jobs.wake(DELIVER, f"{tenant}/{event_id}", payload=delivery, group=tenant)


@app.lifespan
async def http_session() -> AsyncIterator[dict[str, Any]]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        yield {"http": http}


@app.handler(
    DELIVER,
    timeout=30,
    max_attempts=8,
    group_limit=Limit(running=5, starts=20, per=1),
    per_slot=200,
)
async def deliver(job: Job[Delivery], signal: Signal) -> Retry[Delivery] | None:
    http = job.resources["http"]
    headers = {"Idempotency-Key": job.key}  # A delivery can be repeated.
    async with http.post(job.payload.url, json=job.payload.event, headers=headers) as response:
        if response.status == 410:
            raise GiveUp("The endpoint is gone.", code=410)
        if response.status in (429, 503):
            return Retry(delay=seconds_to_wait(response.headers.get("Retry-After", "")))
        response.raise_for_status()
    return None


def seconds_to_wait(retry_after: str) -> float | None:
    """The header gives seconds or a date. None leaves the wait to the usual backoff."""
    try:
        if retry_after.isdigit():
            seconds = float(retry_after)
        else:
            seconds = (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return None
    return min(max(seconds, 0), LONGEST_WAIT)
