"""Taskiq on Valkey's streams: it acknowledges after the job, and keeps no results."""

import asyncio
import time

import probe
from taskiq_redis import RedisStreamBroker

broker = RedisStreamBroker(probe.URL)
SENDERS = 20  # It has no bulk enqueue.


@broker.task("job")
async def job(job_id: int) -> None:
    probe.record(job_id)


wait = broker.task("wait")(probe.wait)


async def connect() -> probe.Send:
    await broker.startup()  # Makes the consumer group, which sees only later messages.
    return job.kiq


async def send_many(ids: range, type: str) -> list[int]:
    await broker.startup()
    task = job if type == "job" else wait
    left = iter(ids)

    async def send() -> None:
        for job_id in left:
            await task.kiq(job_id)

    began = time.monotonic_ns()
    await asyncio.gather(*(send() for _ in range(SENDERS)))
    return [began, time.monotonic_ns()]
