"""Walks the repository directory, and proves that a repository is gone, for any kind of storage."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from scribe_handlers.storage.errors import RepositoryHidden, RepositoryRenamed, StorageError
from scribe_handlers.storage.names import is_name, is_namespace
from scribe_handlers.storage.protocol import DirectoryPage, Presence, Refs

_NAMESPACES_PER_PAGE = 50
_WITNESS_PAGES = 20
_WITNESSES_PER_PAGE = 5


class Entry(NamedTuple):
    name: str
    is_folder: bool


def describe_folder(namespace: str) -> str:
    return f"namespace {namespace}" if namespace else "the repository directory"


class NoSuchFolder(StorageError):
    def __init__(self, namespace: str) -> None:
        super().__init__(f"Storage has no listing of {describe_folder(namespace)}", code="ENOENT")


class Directory(Protocol):
    lists_dot_names: bool

    async def read_refs(self, repo: str) -> Refs: ...

    async def entries(self, namespace: str) -> Iterable[Entry]:
        """One namespace's folder, or the root for "". Calling or iterating raises StorageError."""


async def read_page(directory: Directory, cursor: str | None, limit: int) -> DirectoryPage:
    """A cursor is `namespace/name` to go on inside a namespace, or `namespace` once it is done."""
    if limit < 1:
        raise ValueError("limit must be at least 1")
    current, _, last_name = (cursor or "").partition("/")
    try:
        ahead = (
            name
            for name in _namespaces(await directory.entries(""))
            if name > current or (last_name and name == current)
        )
        namespaces = heapq.nsmallest(_NAMESPACES_PER_PAGE + 1, ahead)
    except StorageError as error:
        return DirectoryPage([], {"/": str(error)}, None)

    found: list[str] = []
    unlisted: dict[str, str] = {}
    for namespace in namespaces[:_NAMESPACES_PER_PAGE]:
        after = last_name if namespace == current else ""
        room = limit - len(found)
        try:
            names = _first(await directory.entries(namespace), after, room)
        except StorageError as error:
            unlisted[namespace] = str(error)
            continue
        found += (f"{namespace}/{name}" for name in names)
        if len(found) == limit:
            return DirectoryPage(found, unlisted, found[-1])
    if len(namespaces) > _NAMESPACES_PER_PAGE:
        return DirectoryPage(found, unlisted, namespaces[_NAMESPACES_PER_PAGE - 1])
    return DirectoryPage(found, unlisted, None)


def _namespaces(entries: Iterable[Entry]) -> Iterator[str]:
    for name, is_folder in entries:
        if is_folder and is_namespace(name) and name != "lost+found":
            yield name


def _first(entries: Iterable[Entry], after: str, count: int) -> list[str]:
    later = (name for name in _repository_names(entries) if name > after)
    # Twice as many, since `name` and `name.git` can both exist.
    smallest = heapq.nsmallest(2 * count, later)
    return sorted(set(smallest))[:count]


def _repository_names(entries: Iterable[Entry]) -> Iterator[str]:
    for folder, is_folder in entries:
        name = folder.removesuffix(".git")
        # `.github.git` is a repository, but a folder such as `.cache` is most likely a tool's.
        is_hidden = folder.startswith(".") and name == folder
        if is_folder and is_name(name) and not is_hidden:
            yield name


async def find_presence(directory: Directory, repo: str) -> Presence:
    try:
        await directory.read_refs(repo)
    except RepositoryRenamed as renamed:
        return Presence("renamed", renamed_to=renamed.new_name)
    except RepositoryHidden as hidden:
        if hidden.denied:
            return Presence("unverified", f"The worker may not read {repo}, so it may still exist")
    except StorageError as error:
        return Presence("unverified", str(error))
    else:
        return Presence("present")

    namespace, _, name = repo.partition("/")
    if name.startswith(".") and not directory.lists_dot_names:
        return Presence("unverified", "The server lists no name that starts with a dot")
    try:
        if await _is_listed(directory, repo):
            return Presence("unverified", f"{repo} is still in the directory, but can't be read")
        if not await _has_readable_repository(directory, namespace):
            reason = "The directory shows no readable repository at all: is its volume mounted?"
            return Presence("unverified", reason)
    except StorageError as error:
        return Presence("unverified", str(error))
    return Presence("gone")


async def _is_listed(directory: Directory, repo: str) -> bool:
    """Entries of any kind count: a dangling link is what an unmounted volume looks like."""
    namespace, _, name = repo.partition("/")
    try:
        entries = await directory.entries(namespace)
        return any(entry.name in (name, f"{name}.git") for entry in entries)
    except NoSuchFolder:
        if any(entry.name == namespace for entry in await directory.entries("")):
            raise
        return False


async def _has_readable_repository(directory: Directory, near: str) -> bool:
    async def any_readable(repos: Iterable[str]) -> bool:
        for repo in repos:
            try:
                await directory.read_refs(repo)
            except StorageError:
                continue
            return True
        return False

    try:
        neighbours = _first(await directory.entries(near), "", _WITNESSES_PER_PAGE)
    except NoSuchFolder:
        neighbours = []
    if await any_readable(f"{near}/{name}" for name in neighbours):
        return True
    cursor = None
    for _ in range(_WITNESS_PAGES):
        page = await read_page(directory, cursor, _WITNESSES_PER_PAGE)
        if "/" in page.unlisted:
            raise StorageError(page.unlisted["/"])
        if await any_readable(page.repositories):
            return True
        cursor = page.cursor
        if cursor is None:
            break
    return False
