"""`http://`, `https://` and `tls://` storage: git's smart HTTP, with nginx's JSON index."""

import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from scribe_handlers.storage.cache import Cache
from scribe_handlers.storage.connection import Connection
from scribe_handlers.storage.directory import (
    Entry,
    NoSuchFolder,
    describe_folder,
    find_presence,
    read_page,
)
from scribe_handlers.storage.errors import (
    GitError,
    MissingObjects,
    RepositoryHidden,
    RepositoryRenamed,
    StorageError,
    TokenRefused,
    UnexpectedStatus,
)
from scribe_handlers.storage.local import LocalRepository
from scribe_handlers.storage.ls_refs import ls_refs
from scribe_handlers.storage.mirror import Mirror
from scribe_handlers.storage.names import check_object_ids, check_repository, is_repository
from scribe_handlers.storage.protocol import DirectoryPage, Presence, Refs

_HEADERS = {
    "Content-Type": "application/x-git-upload-pack-request",
    "Accept": "application/x-git-upload-pack-result",
    "Git-Protocol": "version=2",
}


class _IndexEntry(msgspec.Struct, gc=False):
    name: str
    type: str


class HttpStorage:
    lists_dot_names = False  # nginx leaves them out of its index.

    def __init__(self, connection: Connection, cache: Cache) -> None:
        self._connection = connection
        self._cache = cache
        self._unsuffixed: set[str] = set()  # Found at `name`, as work trees are, not `name.git`.

    async def read_refs(self, repo: str, pulls: Collection[str] = ()) -> Refs:
        check_repository(repo)
        try:
            refs = await ls_refs(repo, partial(self._upload_pack, repo), pulls)
            with suppress(OSError):
                os.utime(self._mirror_path(repo))  # A repository that is polled keeps its mirror.
            return refs
        finally:
            self._cache.sweep_if_due()

    def _paths(self, repo: str) -> tuple[str, str]:
        return (repo, f"{repo}.git") if repo in self._unsuffixed else (f"{repo}.git", repo)

    def _mirror_path(self, repo: str) -> Path:
        return self._cache.mirror_path(f"{self._connection.url}/{repo}")

    async def _upload_pack(self, repo: str, request: bytes) -> bytes:
        likely, other = self._paths(repo)
        for path in (likely, other):
            reply = await self._connection.request(f"{path}/git-upload-pack", request, _HEADERS)
            if reply.status == 200:
                self._remember_spelling(repo, path)
                return reply.body
            if reply.status == 401 and self._connection.has_token:
                raise TokenRefused
            if reply.status in (401, 403):
                raise RepositoryHidden(repo, denied=True)
            if reply.status in (301, 308):
                new_name = self._repository_at(reply.location)
                if new_name and new_name != repo:
                    raise RepositoryRenamed(repo, new_name)
            # Some servers know only `name.git`, and redirect or reject the second spelling.
            if reply.status != 404 and (path == likely or reply.status >= 500):
                raise UnexpectedStatus(reply.status, f"repository {repo}")
        raise RepositoryHidden(repo)

    def _remember_spelling(self, repo: str, path: str) -> None:
        if path == repo:
            self._unsuffixed.add(repo)
        else:
            self._unsuffixed.discard(repo)

    def _repository_at(self, location: str) -> str | None:
        """The repository of this endpoint that a redirect names, if it names one."""
        path = self._connection.path_of(location) or ""
        folder, _, service = path.rpartition("/")
        repo = folder.removesuffix(".git")
        return repo if service == "git-upload-pack" and is_repository(repo) else None

    @asynccontextmanager
    async def objects(self, repo: str, object_ids: Iterable[str]) -> AsyncIterator[LocalRepository]:
        wanted = check_object_ids(object_ids)
        folder = self._mirror_path(check_repository(repo))
        async with self._cache.hold(folder), self._cache.scratch() as scratch:
            mirror = Mirror(folder)
            await mirror.ensure(wanted, partial(self._fetch, repo))
            local = LocalRepository(scratch, mirror.objects, wanted[0])
            with suppress(FileNotFoundError):
                shutil.copyfile(mirror.objects.with_name("shallow"), scratch / "shallow")
            try:
                yield local
            finally:
                if local.saw_damage:
                    mirror.mark_damaged()

    async def _fetch(self, repo: str, git_dir: Path, refspecs: bytes, guard: int) -> None:
        path = self._paths(repo)[0]
        try:
            await self._connection.fetch(path, git_dir, refspecs, guard)
        except GitError as error:
            if b"not our ref" in error.stderr:
                raise MissingObjects(repo) from None
            # Git exits 128 whatever went wrong. A request of our own tells the causes apart.
            await self.read_refs(repo)
            if self._paths(repo)[0] == path:
                raise
            await self._fetch(repo, git_dir, refspecs, guard)

    async def list_repositories(
        self, cursor: str | None = None, *, limit: int = 500
    ) -> DirectoryPage:
        self._cache.sweep_if_due()
        return await read_page(self, cursor, limit)

    async def presence(self, repo: str) -> Presence:
        presence = await find_presence(self, repo)
        if presence.state == "gone":
            self._cache.remove(self._mirror_path(repo))
        return presence

    async def entries(self, namespace: str) -> Iterable[Entry]:
        what = describe_folder(namespace)
        status, reply, _ = await self._connection.request(f"{namespace}/" if namespace else "")
        if status == 404:
            raise NoSuchFolder(namespace)
        if status in (401, 403):
            raise StorageError(f"The worker may not list {what}", code="EACCES")
        if status != 200:
            raise UnexpectedStatus(status, what)
        try:
            # One file name that isn't UTF-8 must not spoil the whole listing.
            index = msgspec.json.decode(reply.decode(errors="replace"), type=list[_IndexEntry])
            return (Entry(entry.name, entry.type == "directory") for entry in index)
        except msgspec.DecodeError:
            raise StorageError(
                f"The listing of {what} is not a complete JSON index", code="storage_bad_listing"
            ) from None

    async def close(self) -> None:
        await self._connection.close()
