"""The maintenance jobs' tables."""

from typing import Any, TypeVar

import msgspec

from scribe_worker import Client, Job

T = TypeVar("T")

# Only version 0.1 writes maintenance_progress, where it keeps what a pass now saves.
_MIGRATIONS = [
    """DEFINE TABLE maintenance_progress SCHEMALESS PERMISSIONS NONE;
    DEFINE TABLE maintenance_tally SCHEMALESS PERMISSIONS NONE;"""
]
_READ_OLD = """encoding::json::encode(
    SELECT VALUE state FROM type::record("maintenance_progress", $id) WHERE state != NONE
)"""
_DROP_OLD = 'DELETE type::record("maintenance_progress", $id);'


async def install(jobs: Client) -> None:
    await jobs.migrate("scribe-maintenance", _MIGRATIONS)


async def load(job: Job[Any], type: type[T]) -> T | None:
    """`job.load`, which also takes over a scan or a purge that version 0.1 left part done."""
    saved = await job.load(type)
    if saved is not None:
        return saved
    variables = {"id": [job.realm, job.type, job.key]}
    [found] = await job.client.transaction(_READ_OLD, variables)
    rows = msgspec.json.decode(found)
    if not rows:
        return None
    adopted = msgspec.convert(rows[0], type)
    await job.save(adopted, _DROP_OLD, variables)
    return adopted
