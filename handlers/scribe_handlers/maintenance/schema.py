"""The maintenance jobs' working rows. Each job removes its own before it parks."""

from scribe_worker import Client

PROGRESS = "maintenance_progress"

_MIGRATIONS = [
    """DEFINE TABLE maintenance_progress SCHEMALESS PERMISSIONS NONE;
    DEFINE TABLE maintenance_tally SCHEMALESS PERMISSIONS NONE;"""
]


async def install(jobs: Client) -> None:
    await jobs.migrate("scribe-maintenance", _MIGRATIONS)
