"""What the handlers need from a store of repositories."""

from collections.abc import Collection, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

import msgspec

from scribe_handlers.storage.local import LocalRepository

INCARNATION_REF = "refs/scribe/incarnation"


class Refs(msgspec.Struct, frozen=True):
    heads: dict[str, str]
    """Each branch's commit ID, by its name without `refs/heads/`."""
    incarnation: str
    """The object ID of `refs/scribe/incarnation`, or "" where there is none."""
    default_branch: str | None
    """A key of `heads`. None if HEAD is detached or names a branch that has no commit."""
    pulls: dict[str, str] = {}
    """The commit ID of each pull ref that was asked for and exists, by its full name."""


class DirectoryPage(msgspec.Struct, frozen=True):
    repositories: list[str]
    """Names in (namespace, name) order. A page can be empty and still have a cursor."""
    unlisted: dict[str, str]
    """Why each namespace that could not be listed wasn't. The key "/" is the whole directory."""
    cursor: str | None
    """Where the next page starts; None on the last. It can be stored and used by any replica."""


class Presence(msgspec.Struct, frozen=True):
    state: Literal["present", "gone", "renamed", "unverified"]
    reason: str = ""
    """What is in doubt, as a line that is safe to store and to show."""
    renamed_to: str = ""


class RepositoryStorage(Protocol):
    """Repositories named `namespace/name`. No method ever writes to one.

    Every method raises `InvalidName` for a bad name. When the worker's credential or token is
    refused, they raise a `PublicError` that is not a `StorageError`.
    """

    async def read_refs(self, repo: str, pulls: Collection[str] = ()) -> Refs:
        """Read the heads, the incarnation and the default branch in one request.

        `pulls` are pull refs to read as well, such as `refs/pull/1/head`. A host keeps one for
        every request ever made, so they are read only by name.

        Raises `RepositoryHidden` if the repository is missing or not granted, and another
        `StorageError` for an outage or a damaged repository, which never passes for an empty one.
        """

    def objects(
        self, repo: str, object_ids: Iterable[str]
    ) -> AbstractAsyncContextManager[LocalRepository]:
        """Lend a local git directory that holds these objects and all that they reach.

        Name everything in one call: what the mirror lacks is fetched in one request, and nothing
        is fetched if it lacks nothing. Raises `MissingObjects` if any of them can't be had, and
        otherwise as `read_refs` does. A mirror may answer alone, so this proves no access.
        """

    async def list_repositories(
        self, cursor: str | None = None, *, limit: int = 500
    ) -> DirectoryPage:
        """Read up to `limit` names from the repository directory, in a bounded number of requests.

        What can't be listed is reported in `unlisted`, not raised. A name is listed because its
        folder exists. That a name is not listed proves nothing: ask `presence`.
        """

    async def presence(self, repo: str) -> Presence:
        """Say whether a repository exists, surely enough to destroy data on the answer.

        "gone" takes three things: storage says "not found", a complete listing lacks the name,
        and some other repository can be read. Every doubt is "unverified"; none is raised.
        "renamed" is the answer only where storage itself redirects the old name.
        """

    async def close(self) -> None:
        """Close the connections. The next call opens new ones."""
