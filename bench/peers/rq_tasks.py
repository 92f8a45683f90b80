"""RQ on Valkey. Also the worker's config module, so the job is imported before the fork."""

import probe
from redis import Redis
from rq import Queue, Retry

REDIS_URL = probe.URL


async def connect() -> probe.Send:
    queue = Queue(connection=Redis.from_url(REDIS_URL))
    # Without Retry, a job whose process dies is marked failed and not run again.
    return lambda job_id: queue.enqueue(probe.record, job_id, retry=Retry(max=3), result_ttl=0)
