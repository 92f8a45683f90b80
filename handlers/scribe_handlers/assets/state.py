"""What the database holds about a repository's assets. Every ID begins with realm and name."""

from collections.abc import Iterable, Sequence

import msgspec

from scribe_handlers.checkpoint import Checkpoint
from scribe_worker import Client, Wake

INDEX, DERIVE = "assets.index", "assets.derive"
QUEUES = {INDEX: "assets-index", DERIVE: "assets-derive"}

_MIGRATIONS = [
    """DEFINE TABLE asset_state SCHEMALESS PERMISSIONS NONE;
    DEFINE TABLE asset_skip SCHEMALESS PERMISSIONS NONE;"""
]
_SKIPS = 'type::record("asset_skip", $prefix..array::append($prefix, ..))'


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


class Skip(msgspec.Struct):
    """Content that gave no thumbnail, and the path at which it was first met."""

    oid: str
    path: str
    reason: str


async def install(jobs: Client) -> None:
    await jobs.migrate("scribe-assets", _MIGRATIONS)


def checkpoint(jobs: Client, repo: str, type: str) -> Checkpoint[Progress]:
    return Checkpoint(jobs, "asset_state", [repo, type], Progress)


async def enable(jobs: Client, repo: str, types: Sequence[str], *, rebuild: bool = False) -> None:
    """Wake a repository's jobs. A rebuild first forgets their progress and what they skipped."""
    wakes = [Wake(type, repo, Assets(repo), queue=QUEUES[type]) for type in types]
    if not rebuild:
        await jobs.wake_many(wakes)
        return
    await install(jobs)
    sql = 'DELETE $types.map(|$type| type::record("asset_state", array::append($prefix, $type)));'
    if DERIVE in types:
        sql += f"DELETE {_SKIPS};"
    await jobs.transaction(sql, {"prefix": [jobs.realm, repo], "types": list(types)}, wakes=wakes)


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
