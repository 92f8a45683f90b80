"""Enables the asset jobs, and reads what they have made."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec

from scribe_handlers.api.operations import failure_of
from scribe_handlers.assets import state
from scribe_handlers.assets.changes import KINDS
from scribe_handlers.assets.documents import File, open_documents
from scribe_handlers.assets.state import Pass, Progress, Skip
from scribe_handlers.assets.thumbnails import Thumbnails
from scribe_handlers.settings import StorageSettings
from scribe_handlers.storage import RepositoryStorage, check_repository
from scribe_handlers.storage.names import check_object_ids
from scribe_worker import Client, JobRecord, PublicError

MAX_MATCHES = 10_000
_MAX_QUERY_BYTES = 500
_SKIPS_LISTED = 100
_TYPES = {"index": state.INDEX, "derive": state.DERIVE}

JobState = Literal["disabled", "parked", "failing", "waiting", "working", "current"]


class AssetJobStatus(msgspec.Struct, frozen=True):
    state: JobState
    commit: str | None
    """The last commit that the job finished."""
    current: Pass | None = msgspec.field(name="pass")
    """The pass under way: its `position` among a `total` of changes."""
    error: str | None
    code: str | None


class AssetStatus(msgspec.Struct, frozen=True, rename="camel"):
    repo: str
    index: AssetJobStatus
    derive: AssetJobStatus
    skipped_count: int
    skipped: list[Skip]
    """Up to 100 of the images that gave no thumbnail, each with `path`, `oid` and `reason`."""


class Matches(msgspec.Struct, frozen=True):
    total: int
    files: list[File]


class Assets:
    """`Admin.assets`."""

    def __init__(self, jobs: Client, storage: Callable[[], RepositoryStorage]) -> None:
        self._jobs = jobs
        self._storage = storage

    async def enable(
        self, repo: str, *, only: Literal["index", "derive"] | None = None, rebuild: bool = False
    ) -> list[str]:
        """Follow a repository's default branch from now on. Returns the jobs' types."""
        check_repository(repo)
        if only is not None and only not in _TYPES:
            raise PublicError('`only` must be "index", "derive" or None.')
        types = [_TYPES[only]] if only else list(_TYPES.values())
        # A mistyped name would make jobs that fail for ever, so look first where that is possible.
        if StorageSettings.from_env().endpoint:
            await self._storage().read_refs(repo)
        await state.enable(self._jobs, repo, types, rebuild=rebuild)
        return [type.name for type in types]

    async def status(self, repo: str) -> AssetStatus:
        check_repository(repo)
        await state.install(self._jobs)
        index = await self._job_status(repo, state.INDEX)
        derive = await self._job_status(repo, state.DERIVE)
        count, skipped = await state.skipped(self._jobs, repo, _SKIPS_LISTED)
        return AssetStatus(repo, index, derive, count, skipped)

    async def search(
        self, words: str, *, repo: str | None = None, kind: str | None = None, limit: int = 50
    ) -> Matches:
        """The files whose paths contain all the words, ignoring case and accents."""
        if repo is not None:
            check_repository(repo)
        if kind is not None and kind not in KINDS:
            raise PublicError(f"A kind of file is one of {', '.join(KINDS)}.")
        if not 1 <= limit <= MAX_MATCHES:
            raise PublicError(f"A search's limit must be from 1 to {MAX_MATCHES}.")
        raw = words.encode(errors="surrogateescape")
        if len(raw) > _MAX_QUERY_BYTES:
            raise PublicError(
                f"The words may be {_MAX_QUERY_BYTES} bytes in all; search for a part of the path."
            )
        # Bytes that aren't UTF-8 are spelled as they are in an indexed path.
        wanted = raw.decode(errors="backslashreplace").split()
        async with open_documents(self._jobs.realm) as documents:
            total, files = await documents.search(wanted, repo=repo, kind=kind, limit=limit)
        return Matches(total, files)

    def thumbnail(self, repo: str, oid: str) -> Path | None:
        """The WebP thumbnail of the image that has this Git object ID, if there is one."""
        check_object_ids([oid])
        path = Thumbnails(self._jobs.realm).path(repo, oid)
        return path if path.exists() else None

    async def _job_status(self, repo: str, type: state.AssetType) -> AssetJobStatus:
        job = await self._jobs.get(type, repo)
        progress = await state.load(self._jobs, repo, type.name)
        return AssetJobStatus(
            state=_state(job, progress),
            commit=progress.commit if progress else None,
            current=progress.current if progress else None,
            error=failure_of(job) if job and job.attempts else None,
            code=job.failure.code if job and job.failure else None,
        )


def _state(job: JobRecord | None, progress: Progress | None) -> JobState:
    if job is None:
        return "disabled"
    if job.parked:
        return "parked"
    if job.attempts:
        return "failing"
    if progress is None:
        return "waiting"
    return "working" if progress.current else "current"
