"""scribe-worker, with its default settings."""

import os
import time

import probe

import scribe_worker
from scribe_worker import App, Job, Signal, Wake

app = App()


@app.handler("job")
def job(job: Job[object], signal: Signal) -> None:
    probe.record(int(job.key))


@app.handler("slow")
def slow(job: Job[object], signal: Signal) -> None:
    began = time.monotonic_ns()
    time.sleep(0.1)
    os.write(probe.LOG, b"%d %d\n" % (began, time.monotonic_ns()))


async def connect() -> probe.Send:
    jobs = scribe_worker.connect()
    return lambda job_id: jobs.wake("job", str(job_id))


async def send_many(ids: range, type: str) -> list[int]:
    async with scribe_worker.connect() as jobs:
        began = time.monotonic_ns()
        await jobs.wake_many(Wake(type, str(job_id)) for job_id in ids)
    return [began, time.monotonic_ns()]  # Closing waits for the hints.
