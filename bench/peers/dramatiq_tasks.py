"""Dramatiq on Valkey: it acknowledges after the job by default."""

import dramatiq
import probe
from dramatiq.brokers.redis import RedisBroker

dramatiq.set_broker(RedisBroker(url=probe.URL))  # type: ignore[no-untyped-call]
job = dramatiq.actor(probe.record)


async def connect() -> probe.Send:
    return job.send
