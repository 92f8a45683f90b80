"""What the database holds about a repository's assets. Every ID begins with realm and name."""

from collections.abc import Iterable, Sequence

import msgspec

from scribe_handlers.checkpoint import Checkpoint
from scribe_worker import Client, Wake

INDEX = "assets.index"
DERIVE = "assets.derive"
QUEUES = {INDEX: "assets-index", DERIVE: "assets-derive"}

_MIGRATIONS = [
    """DEFINE TABLE asset_state SCHEMALESS PERMISSIONS NONE;
    DEFINE TABLE asset_skip SCHEMALESS PERMISSIONS NONE;"""
]
_SKIPS = 'type::record("asset_skip", $prefix..array::append($prefix, ..))'
_MOVE_SKIPS = f"""LET $rows = SELECT * FROM {_SKIPS} LIMIT $limit;
FOR $row IN $rows {{
    UPSERT type::record("asset_skip", array::append($new, $row.oid))
    CONTENT object::remove($row, "id") RETURN NONE;
    DELETE $row.id;
}};
count($rows)"""
_FORGET = """DELETE $types.map(
    |$type| type::record("asset_state", array::append($prefix, $type.name))
);"""
# A row keeps the queue of the wake that created it, and `jobs wake` may have named another.
_REQUEUE = """FOR $type IN $types {
    UPDATE type::record("background_job", [$prefix[0], $type.name, $prefix[1]])
    SET queue = $type.queue WHERE queue != $type.queue RETURN NONE;
};"""


class Assets(msgspec.Struct):
    """The payload of both jobs. Their key is the repository's name too."""

    repo: str


class Pass(msgspec.Struct):
    """A way from one commit to another. With no `base` it covers every file."""

    base: str | None
    target: str | None
    position: int = 0
    total: int | None = None


class Progress(msgspec.Struct):
    destination: str
    """Identifies the index or folder that was written to, so that a new one is filled afresh."""
    stamp: int
    """The latest pass's start in the database's microseconds. It orders writes to the index."""
    commit: str | None = None
    """What the last finished pass reached."""
    current: Pass | None = None
    incarnation: str = ""
    """The repository's marker, by which it can be found again after a rename."""


class Skip(msgspec.Struct):
    """Content that gave no thumbnail, and the path at which it was first met."""

    oid: str
    path: str
    reason: str


async def install(jobs: Client) -> None:
    await jobs.migrate("scribe-assets", _MIGRATIONS)


def checkpoint(jobs: Client, repo: str, type: str) -> Checkpoint[Progress]:
    return Checkpoint(jobs, "asset_state", [repo, type], Progress)


def wake(type: str, repo: str) -> Wake:
    return Wake(type, repo, Assets(repo), queue=QUEUES[type])


async def enable(jobs: Client, repo: str, types: Sequence[str], *, rebuild: bool = False) -> None:
    """Wake a repository's jobs. A rebuild first forgets their progress and what they skipped."""
    await install(jobs)
    sql = _REQUEUE
    if rebuild:
        sql += _FORGET
    if rebuild and DERIVE in types:
        sql += f"DELETE {_SKIPS};"
    await _wake_with(jobs, repo, types, sql)


async def start_over(jobs: Client, repo: str, types: Sequence[str]) -> None:
    """Have these jobs go over every file again, remembering what they skipped."""
    await _wake_with(jobs, repo, types, _FORGET)


async def _wake_with(jobs: Client, repo: str, types: Sequence[str], sql: str) -> None:
    variables = {
        "prefix": [jobs.realm, repo],
        "types": [{"name": type, "queue": QUEUES[type]} for type in types],
    }
    await jobs.transaction(sql, variables, wakes=[wake(type, repo) for type in types])


async def incarnations(jobs: Client, repo: str) -> set[str]:
    """The markers that the repository had when each job last read it."""
    await install(jobs)
    stored = [await checkpoint(jobs, repo, type).load() for type in QUEUES]
    return {progress.incarnation for progress in stored if progress and progress.incarnation}


async def move_skips(jobs: Client, repo: str, new_name: str, limit: int) -> int:
    variables = {"prefix": [jobs.realm, repo], "new": [jobs.realm, new_name], "limit": limit}
    *_, moved = await jobs.transaction(_MOVE_SKIPS, variables)
    return int(moved)


async def remember(jobs: Client, repo: str, skip: Skip) -> None:
    await jobs.transaction(
        'UPSERT type::record("asset_skip", $id) CONTENT $skip RETURN NONE',
        {"id": [jobs.realm, repo, skip.oid], "skip": msgspec.to_builtins(skip)},
    )


async def remembered(jobs: Client, repo: str, oids: Iterable[str]) -> set[str]:
    [found] = await jobs.transaction(
        'SELECT VALUE oid FROM $ids.map(|$id| type::record("asset_skip", $id)) WHERE oid != NONE',
        {"ids": [[jobs.realm, repo, oid] for oid in oids]},
    )
    return set(found)


async def skipped(jobs: Client, repo: str, limit: int) -> tuple[int, list[Skip]]:
    """How many there are, and up to `limit` of them."""
    count, rows = await jobs.transaction(
        f"count(SELECT VALUE 1 FROM {_SKIPS}); SELECT oid, path, reason FROM {_SKIPS} LIMIT $limit",
        {"prefix": [jobs.realm, repo], "limit": limit},
    )
    return count, msgspec.convert(rows, list[Skip])
