"""Celery on Valkey: late acknowledgement, no result backend."""

import probe
from celery import Celery

app = Celery(broker=probe.URL)
app.conf.update(
    task_acks_late=True,
    task_ignore_result=True,
)
job = app.task(name="job")(probe.record)


async def connect() -> probe.Send:
    return lambda job_id: job.delay(job_id)
