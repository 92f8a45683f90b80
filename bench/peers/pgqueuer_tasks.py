"""PgQueuer on PostgreSQL with asyncpg: by default it re-picks a job whose heartbeat stops."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
import probe
import uvloop
from pgqueuer import AsyncpgDriver, Job, PgQueuer, Queries, run


@asynccontextmanager
async def worker() -> AsyncIterator[PgQueuer]:
    app = PgQueuer.from_asyncpg_connection(await asyncpg.connect(probe.URL))

    @app.entrypoint("job")
    async def handle(job: Job) -> None:
        probe.record(int(job.payload or b""))

    yield app


async def connect() -> probe.Send:
    queries = Queries(AsyncpgDriver(await asyncpg.connect(probe.URL)))
    if not await queries.schema_is_installed():
        await queries.install()
    return lambda job_id: queries.enqueue("job", b"%d" % job_id)


if __name__ == "__main__":
    # Not `pgq run`: with the pinned versions its --log-level option raises AttributeError.
    batch_size, cap = map(int, sys.argv[1:])  # A cap of 0 means none.
    uvloop.run(run(worker, batch_size=batch_size, max_concurrent_tasks=cap))
