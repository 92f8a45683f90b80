"""What the database holds about a repository's assets. Every ID begins with realm and name."""

from collections.abc import Iterable, Sequence

import msgspec

from scribe_worker import Client, Job, JobType, Wake
from scribe_worker._kit.surql import statements

_MIGRATIONS = [
    """DEFINE TABLE asset_state SCHEMALESS PERMISSIONS NONE;
    DEFINE TABLE asset_skip SCHEMALESS PERMISSIONS NONE;"""
]
_SQL = statements(__package__, "queries.surql")
SKIPS_AT_ONCE = 500


class Assets(msgspec.Struct):
    """The payload of both jobs. Their key is the repository's name too."""

    repo: str


AssetType = JobType[Assets, None]

INDEX: AssetType = JobType("assets.index", payload=Assets, queue="assets-index")
DERIVE: AssetType = JobType("assets.derive", payload=Assets, queue="assets-derive")
TYPES = (INDEX, DERIVE)


class Pass(msgspec.Struct):
    """A way from one commit to another. With no `base` it covers every file."""

    base: str | None
    target: str | None
    position: int = 0
    total: int | None = None


class Progress(msgspec.Struct):
    """How far a job has got. It is a row, since it outlasts passes, and a cancelled job too."""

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


async def load(jobs: Client, repo: str, type: str) -> Progress | None:
    [found] = await jobs.transaction(_SQL["load"], {"id": [jobs.realm, repo, type]})
    rows = msgspec.json.decode(found, type=list[Progress])
    return rows[0] if rows else None


class Recorder:
    """Stores one run's progress, under the fence of the job's pass."""

    def __init__(self, job: Job[Assets], stored: Progress | None) -> None:
        self._job = job
        self._stamp = stored.stamp if stored else 0

    async def save(self, progress: Progress) -> None:
        variables = {
            "id": [self._job.realm, self._job.key, self._job.type],
            "state": msgspec.json.encode(progress).decode(),
            "stamp": self._stamp,
        }
        await self._job.save(progress.stamp, _SQL["save"], variables)
        self._stamp = progress.stamp


def wake(type: AssetType, repo: str) -> Wake:
    return Wake(type, repo, Assets(repo))


async def enable(
    jobs: Client, repo: str, types: Sequence[AssetType], *, rebuild: bool = False
) -> None:
    """Wake a repository's jobs. A rebuild first forgets their progress and what they skipped."""
    for type in types:
        job = await jobs.get(type, repo)
        # A row keeps the queue of the wake that created it, which may have named another.
        if job and job.queue != type.queue:
            await jobs.cancel(type, repo)
    if rebuild:
        if DERIVE in types:
            await _forget_skips(jobs, repo)
        await start_over(jobs, repo, types)
    else:
        await jobs.wake_many(wake(type, repo) for type in types)


async def _forget_skips(jobs: Client, repo: str) -> None:
    await install(jobs)
    variables = {"prefix": [jobs.realm, repo], "limit": SKIPS_AT_ONCE}
    forgotten = SKIPS_AT_ONCE
    while forgotten == SKIPS_AT_ONCE:
        *_, forgotten = await jobs.transaction(_SQL["forget_skips"], variables)


async def start_over(jobs: Client, repo: str, types: Sequence[AssetType]) -> None:
    """Have these jobs go over every file again."""
    await install(jobs)
    variables = {"prefix": [jobs.realm, repo], "types": [type.name for type in types]}
    wakes = [wake(type, repo) for type in types]
    await jobs.transaction(_SQL["forget_progress"], variables, wakes=wakes)


async def incarnations(jobs: Client, repo: str) -> set[str]:
    """The markers that the repository had when each job last read it."""
    await install(jobs)
    stored = [await load(jobs, repo, type.name) for type in TYPES]
    return {progress.incarnation for progress in stored if progress and progress.incarnation}


async def remember(jobs: Client, repo: str, skip: Skip) -> None:
    variables = {"id": [jobs.realm, repo, skip.oid], "skip": msgspec.to_builtins(skip)}
    await jobs.transaction(_SQL["remember"], variables)


async def remembered(jobs: Client, repo: str, oids: Iterable[str]) -> set[str]:
    ids = [[jobs.realm, repo, oid] for oid in oids]
    [found] = await jobs.transaction(_SQL["remembered"], {"ids": ids})
    return set(found)


async def skipped(jobs: Client, repo: str, limit: int) -> tuple[int, list[Skip]]:
    """How many there are, and up to `limit` of them."""
    variables = {"prefix": [jobs.realm, repo], "limit": limit}
    count, rows = await jobs.transaction(_SQL["skipped"], variables)
    return count, msgspec.convert(rows, list[Skip])


async def move_skips(jobs: Client, repo: str, new_name: str, limit: int) -> int:
    variables = {"prefix": [jobs.realm, repo], "new": [jobs.realm, new_name], "limit": limit}
    *_, moved = await jobs.transaction(_SQL["move_skips"], variables)
    return int(moved)
