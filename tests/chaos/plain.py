"""The handlers that use nothing newer than the previous release, whose replica runs this app."""

import asyncio
import os
import random
import time

from scribe_worker import App, Next, Retry
from tests.chaos.record import recorded

LONG_SECONDS = 5  # Longer than a lease, so these runs depend on renewal.

app = App()


def chance_for(job):
    return random.Random(f"{os.environ['CHAOS_SEED']} {job.key} {job.payload} {job.attempts}")


async def linger(note, signal, seconds, until=lambda: False):
    ends = time.monotonic() + seconds
    while time.monotonic() < ends and not signal.is_set() and not until():
        await asyncio.sleep(0.05)
        note()


@app.handler("short")
async def short(job, signal):
    chance = chance_for(job)
    with recorded(job, signal):
        await asyncio.sleep(chance.uniform(0, 0.02))
    # Outcomes that carry the payload would, if stale and applied, turn its count back.
    step = {**job.payload, "step": job.payload.get("step", 0) + 1}
    roll = chance.random()
    if roll > 0.2:
        return None
    if roll > 0.06:
        return Next(payload=step)
    if roll > 0.03:
        return Retry(payload=step)
    raise RuntimeError


@app.handler("long")
async def long(job, signal):
    with recorded(job, signal) as note:
        await linger(note, signal, LONG_SECONDS)
