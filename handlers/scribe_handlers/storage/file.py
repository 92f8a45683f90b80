"""`file://` storage: repositories in a folder on this machine, read in place."""

import errno
import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from scribe_handlers.storage.cache import Cache
from scribe_handlers.storage.directory import (
    Entry,
    NoSuchFolder,
    describe_folder,
    find_presence,
    read_page,
)
from scribe_handlers.storage.errors import MissingObjects, RepositoryHidden, StorageError
from scribe_handlers.storage.git import run_git
from scribe_handlers.storage.local import LocalRepository, holds
from scribe_handlers.storage.ls_refs import ls_refs
from scribe_handlers.storage.names import check_object_ids, check_repository
from scribe_handlers.storage.protocol import DirectoryPage, Presence, Refs

# Repositories usually belong to another user. The two commands that run inside one, upload-pack
# and rev-parse, start no program that its configuration names.
_ANY_OWNER = {"safe.directory": "*"}


class FileStorage:
    lists_dot_names = True

    def __init__(self, root: Path, cache: Cache) -> None:
        self._root = root
        self._cache = cache

    def git_dir(self, repo: str) -> Path:
        """Find a repository, in the order in which git-http-backend would."""
        check_repository(repo)
        try:
            for folder in (self._root / f"{repo}.git", self._root / repo):
                for marker, git_dir in ((".git", folder / ".git"), ("HEAD", folder)):
                    with suppress(FileNotFoundError, NotADirectoryError):
                        (folder / marker).stat()
                        return git_dir
        except PermissionError:
            raise RepositoryHidden(repo, denied=True) from None
        except OSError as error:
            raise _unreadable(f"repository {repo}", error) from None
        if not self._root.is_dir():
            raise StorageError(
                f"{self._root} is not a folder: mount it, or correct SCRIBE_STORAGE_ENDPOINT",
                code="ENOENT",
            )
        raise RepositoryHidden(repo)

    async def read_refs(self, repo: str, pulls: Collection[str] = ()) -> Refs:
        git_dir = self.git_dir(repo)
        self._cache.sweep_if_due()

        async def exchange(request: bytes) -> bytes:
            result = await run_git(
                "upload-pack", "--stateless-rpc", str(git_dir),
                stdin=request, ok=(0, 128), timeout=30,
                config=_ANY_OWNER, env={"GIT_PROTOCOL": "version=2"},
            )  # fmt: skip
            return result.stdout

        return await ls_refs(repo, exchange, pulls)

    @asynccontextmanager
    async def objects(self, repo: str, object_ids: Iterable[str]) -> AsyncIterator[LocalRepository]:
        wanted = check_object_ids(object_ids)
        source = self.git_dir(repo)
        if not (source / "objects").is_dir():  # A linked work tree, or a submodule.
            found = await run_git(
                "rev-parse", "--path-format=absolute", "--git-common-dir",
                git_dir=source, config=_ANY_OWNER,
            )  # fmt: skip
            source = Path(os.fsdecode(found.stdout.removesuffix(b"\n")))
        async with self._cache.scratch() as scratch:
            local = LocalRepository(scratch, source / "objects", wanted[0])
            with suppress(FileNotFoundError):
                shutil.copyfile(source / "shallow", scratch / "shallow")
            if not await holds(scratch, wanted):
                raise MissingObjects(repo)
            yield local

    async def list_repositories(
        self, cursor: str | None = None, *, limit: int = 500
    ) -> DirectoryPage:
        return await read_page(self, cursor, limit)

    async def presence(self, repo: str) -> Presence:
        return await find_presence(self, repo)

    async def entries(self, namespace: str) -> Iterable[Entry]:
        return self._scan(namespace)

    def _scan(self, namespace: str) -> Iterator[Entry]:
        try:
            with os.scandir(self._root / namespace) as listing:
                for entry in listing:
                    yield Entry(entry.name, entry.is_dir())
        except FileNotFoundError:
            raise NoSuchFolder(namespace) from None
        except OSError as error:
            raise _unreadable(describe_folder(namespace), error) from None

    async def close(self) -> None:
        """There is no connection to close."""


def _unreadable(what: str, error: OSError) -> StorageError:
    code = errno.errorcode.get(error.errno or 0, "EIO")
    return StorageError(f"Can't read {what} ({code})", code=code)
