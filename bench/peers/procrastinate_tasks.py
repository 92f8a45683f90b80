"""Procrastinate on PostgreSQL, with the stalled-job sweep that makes it at-least-once."""

import probe
from procrastinate import App, PsycopgConnector

app = App(connector=PsycopgConnector(conninfo=probe.URL))


@app.task(name="job")
async def job(job_id: int) -> None:
    probe.record(job_id)


@app.periodic(cron="* * * * *")
@app.task(name="retry_stalled", queueing_lock="retry_stalled")
async def retry_stalled(timestamp: int) -> None:
    for stalled in await app.job_manager.get_stalled_jobs():
        await app.job_manager.retry_job(stalled)


async def connect() -> probe.Send:
    await app.open_async()
    if not await app.check_connection_async():
        await app.schema_manager.apply_schema_async()
    return lambda job_id: job.defer_async(job_id=job_id)
