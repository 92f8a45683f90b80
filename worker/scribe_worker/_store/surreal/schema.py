"""Versioned schemas: the worker's own, and any that an application keeps beside it."""

from collections.abc import Sequence

from scribe_worker._kit.surql import statements
from scribe_worker._store.surreal.connection import Database
from scribe_worker.errors import ConfigError, QueryError

NAME = "scribe-worker"
MIGRATIONS = list(statements(__package__, "schema.surql").values())

_RECORD = 'type::record("background_job_schema", $schema)'
# Replicas that start together all write the version record, so all but one conflict, and their
# retry finds that the step is done.
_STEP = f"""BEGIN;
DEFINE TABLE IF NOT EXISTS background_job_schema SCHEMALESS PERMISSIONS NONE;
IF ({_RECORD}.version ?? 0) != $version - 1 {{ THROW "The schema has moved on." }};
UPSERT {_RECORD} SET version = $version;
"""


async def installed(database: Database, name: str = NAME) -> int:
    try:
        [found] = await database.query(f"SELECT VALUE version FROM {_RECORD}", {"schema": name})
    except QueryError as error:
        if error.code != "NotFound":
            raise
        return 0
    return int(found[0]) if found else 0


async def migrate(
    database: Database, name: str = NAME, migrations: Sequence[str] = MIGRATIONS
) -> None:
    version = await installed(database, name)
    while version < len(migrations):
        try:
            step = f"{_STEP}{migrations[version]}\n;COMMIT;"
            await database.query(step, {"schema": name, "version": version + 1})
        except QueryError:
            if await installed(database, name) == version:
                raise
        version, before = await installed(database, name), version
        if version == before:  # A read-only user's writes can be dropped without an error.
            raise ConfigError(f"Can't install the {name} schema; use a user with the EDITOR role.")
    if version > len(migrations):
        raise ConfigError(
            f"The database has version {version} of the {name} schema, newer than this program's "
            f"{len(migrations)}; upgrade {name}.",
            code="schema_too_new",
        )
