"""Each place that keeps something about a repository, behind one interface."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from itertools import islice
from typing import Any, NamedTuple, Protocol

import msgspec

from scribe_handlers.assets.documents import Documents, open_documents
from scribe_handlers.assets.thumbnails import Thumbnails
from scribe_worker import Client

BATCH = 500


class Census(NamedTuple):
    counts: Mapping[str, int]
    """By repository. What belongs to none may be counted under any text that is not a name."""
    cursor: str | None


class Batch(NamedTuple):
    ids: list[str]
    cursor: str | None


class Store(Protocol):
    """One realm's part of a store. Each call is bounded; a cursor of None is the start or end."""

    async def census(self, cursor: str | None) -> Census: ...

    async def find(self, repo: str, cursor: str | None) -> Batch:
        """Identify a repository's next items, in an order that doesn't change."""

    async def remove(self, repo: str, cursor: str | None, ids: list[str]) -> int:
        """Remove what `find` just gave for this cursor, and return how many items went."""


Opened = AbstractAsyncContextManager[Store]


def jobs(client: Client) -> Opened:
    return nullcontext(_Jobs(client))


def history(*types: str) -> Callable[[Client], Opened]:
    """History holds no payloads, so a scan needs the `types` whose keys begin with a repository."""
    return lambda client: nullcontext(_History(client, types))


def results(client: Client) -> Opened:
    return nullcontext(_Results(client))


def table(name: str, install: Callable[[Client], Awaitable[None]]) -> Callable[[Client], Opened]:
    """A table whose IDs are arrays of strings and numbers that begin with realm and repository."""

    @asynccontextmanager
    async def opener(client: Client) -> AsyncIterator[Store]:
        await install(client)
        yield _Table(client, name)

    return opener


@asynccontextmanager
async def search_documents(client: Client) -> AsyncIterator[Store]:
    async with open_documents(client.realm) as documents:
        yield _Documents(documents)


def thumbnails(client: Client) -> Opened:
    return nullcontext(_Thumbnails(Thumbnails(client.realm)))


class _Jobs:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def census(self, cursor: str | None) -> Census:
        page = await self._client.list_jobs(after=cursor, limit=BATCH)
        named = (job.payload.get("repo") for job in page.items)
        return Census(Counter(repo if isinstance(repo, str) else "" for repo in named), page.after)

    async def find(self, repo: str, cursor: str | None) -> Batch:
        page = await self._client.list_jobs({"repo": repo}, after=cursor, limit=BATCH)
        return Batch([f"{job.type} {job.key}" for job in page.items], page.after)

    async def remove(self, repo: str, cursor: str | None, ids: list[str]) -> int:
        page = await self._client.delete_jobs({"repo": repo}, after=cursor, limit=BATCH)
        return len(page.items)


class _History:
    def __init__(self, client: Client, types: Collection[str]) -> None:
        self._client = client
        self._types = types

    async def census(self, cursor: str | None) -> Census:
        page = await self._client.list_history(after=cursor, limit=BATCH)
        keys = (event.key if event.type in self._types else "" for event in page.items)
        return Census(Counter("/".join(key.split("/")[:2]) for key in keys), page.after)

    async def find(self, repo: str, cursor: str | None) -> Batch:
        page = await self._client.list_history({"repo": repo}, after=cursor, limit=BATCH)
        ids = [f"{event.type} {event.key} {event.at} {event.attempt}" for event in page.items]
        return Batch(ids, page.after)

    async def remove(self, repo: str, cursor: str | None, ids: list[str]) -> int:
        page = await self._client.delete_history({"repo": repo}, after=cursor, limit=BATCH)
        return len(page.items)


class _Results:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def census(self, cursor: str | None) -> Census:
        """Results hold no payloads and no built-in job keeps one, so this is only a total."""
        page = await self._client.list_results(after=cursor, limit=BATCH)
        return Census({"": len(page.items)}, page.after)

    async def find(self, repo: str, cursor: str | None) -> Batch:
        page = await self._client.list_results({"repo": repo}, after=cursor, limit=BATCH)
        return Batch([f"{result.type} {result.key}" for result in page.items], page.after)

    async def remove(self, repo: str, cursor: str | None, ids: list[str]) -> int:
        page = await self._client.delete_results({"repo": repo}, after=cursor, limit=BATCH)
        return len(page.items)


class _Table:
    """An ID or a cursor is the JSON of a row's ID without its realm, so none can leave it."""

    # A range written through type::record stops at its LIMIT; the literal form doesn't.
    _PAGE = """encoding::json::encode(SELECT VALUE record::id(id)
        FROM type::record($table, $start>..array::append($prefix, ..)) LIMIT $limit)"""
    _DELETE = """count(DELETE encoding::json::decode($ids).map(
        |$id| type::record($table, array::prepend($id, $realm))
    ) WHERE id != NONE RETURN VALUE $before.id)"""

    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self._name = name

    async def census(self, cursor: str | None) -> Census:
        ids, cursor = await self._page([], cursor)
        return Census(Counter(id[0] for id in ids), cursor)

    async def find(self, repo: str, cursor: str | None) -> Batch:
        ids, cursor = await self._page([repo], cursor)
        return Batch([_json(id) for id in ids], cursor)

    async def remove(self, repo: str, cursor: str | None, ids: list[str]) -> int:
        variables = {"table": self._name, "realm": self._client.realm, "ids": f"[{','.join(ids)}]"}
        [removed] = await self._client.transaction(self._DELETE, variables)
        return int(removed)

    async def _page(self, scope: list[str], cursor: str | None) -> tuple[list[Any], str | None]:
        prefix = [self._client.realm, *scope]
        start = prefix if cursor is None else [prefix[0], *msgspec.json.decode(cursor)]
        variables = {"table": self._name, "prefix": prefix, "start": start, "limit": BATCH}
        sql = self._PAGE.replace(">..", "..") if cursor is None else self._PAGE
        [found] = await self._client.transaction(sql, variables)
        ids = [id[1:] for id in msgspec.json.decode(found)]
        return ids, _json(ids[-1]) if len(ids) == BATCH else None


class _Documents:
    def __init__(self, documents: Documents) -> None:
        self._documents = documents

    async def census(self, cursor: str | None) -> Census:
        counts = await self._documents.counts(cursor, BATCH)
        return Census(counts, _last_if_full(list(counts)))

    async def find(self, repo: str, cursor: str | None) -> Batch:
        ids = await self._documents.ids(repo, BATCH, after=cursor)
        return Batch(ids, _last_if_full(ids))

    async def remove(self, repo: str, cursor: str | None, ids: list[str]) -> int:
        written = await self._documents.delete(ids)
        return written.check()


class _Thumbnails:
    def __init__(self, folder: Thumbnails) -> None:
        self._folder = folder

    async def census(self, cursor: str | None) -> Census:
        after = cursor.split("/") if cursor else []
        shards = list(islice(self._folder.shards(after), BATCH))
        counts = Counter[str]()
        for shard in shards:
            files = self._folder.count(shard)
            if files:
                counts["/".join(shard[:2])] += files
        return Census(counts, _last_if_full(["/".join(shard) for shard in shards]))

    async def find(self, repo: str, cursor: str | None) -> Batch:
        files = list(islice(self._folder.files(repo, cursor or ""), BATCH))
        return Batch(files, _last_if_full(files))

    async def remove(self, repo: str, cursor: str | None, ids: list[str]) -> int:
        return self._folder.remove(repo, ids)


def _last_if_full(page: list[str]) -> str | None:
    return page[-1] if len(page) == BATCH else None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
