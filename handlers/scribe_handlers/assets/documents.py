"""One realm's documents in the search index: one for each file."""

import hashlib
import re
import unicodedata
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any, NamedTuple

import msgspec

from scribe_handlers.assets.changes import Change
from scribe_handlers.assets.opensearch import Connection, OpenSearchError, refusal
from scribe_handlers.assets.settings import SearchSettings

_KEYWORD = {"type": "keyword"}
# Lucene refuses a term over 32,766 bytes, and no one path may block a repository's other files.
_PATH = {"type": "keyword", "ignore_above": 8000}
_LAYOUT = {
    "settings": {"auto_expand_replicas": "0-1"},
    "mappings": {
        "dynamic": "strict",
        "properties": {
            **dict.fromkeys(("id", "realm", "repo", "kind", "oid"), _KEYWORD),
            **dict.fromkeys(("path", "folded"), _PATH),
            "size": {"type": "long"},
            "stamp": {"type": "long"},
        },
    },
}


class File(msgspec.Struct):
    repo: str
    path: str
    size: int
    kind: str
    oid: str


class Written(NamedTuple):
    changed: int
    errors: list[OpenSearchError]

    def check(self) -> int:
        if self.errors:
            raise self.errors[0]
        return self.changed


def fold(text: str) -> str:
    """Drop case and accents, in whichever Unicode form the file system wrote them."""
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", decomposed))


@asynccontextmanager
async def open_documents(realm: str) -> AsyncIterator["Documents"]:
    settings = SearchSettings.from_env()
    async with aclosing(Connection(settings)) as connection:
        yield Documents(connection, settings.index, realm)


class Documents:
    def __init__(self, connection: Connection, alias: str, realm: str) -> None:
        self._connection = connection
        self._alias = alias
        self._realm = realm

    async def ensure_index(self) -> str:
        """Create the index if it is missing, and return its UUID."""
        path = f"{self._alias}/_settings/index.uuid"
        found = await self._connection.request("GET", f"{path}?ignore_unavailable=true")
        if not found:
            try:
                layout = {**_LAYOUT, "aliases": {self._alias: {}}}
                await self._connection.request("PUT", f"{self._alias}-1", layout)
            except OpenSearchError as error:
                if error.type != "resource_already_exists_exception":
                    raise
            found = await self._connection.request("GET", path)
        return ",".join(sorted(index["settings"]["index"]["uuid"] for index in found.values()))

    async def write(
        self, repo: str, changes: Sequence[Change], sizes: Mapping[str, int], stamp: int
    ) -> Written:
        lines: list[object] = []
        for change in changes:
            id = self._id(repo, change.raw_path)
            if change.deleted:
                lines.append({"delete": _address(id, stamp)})
            else:
                file = File(repo, change.path, sizes.get(change.oid, 0), change.kind, change.oid)
                lines += self._indexing(id, file, stamp)
        return await self._bulk(lines)

    async def move(self, repo: str, new_name: str, limit: int) -> int:
        """Give up to `limit` of a repository's documents to `new_name`, and return their number."""
        await self.refresh()
        reply = await self._search([{"term": {"repo": repo}}], size=limit)
        hits = reply["hits"]["hits"]
        if not hits:
            return 0
        lines: list[object] = []
        for hit in hits:
            file = msgspec.convert(hit["_source"] | {"repo": new_name}, File)
            # A path that isn't UTF-8 gets another ID here than a pass gives it. The whole pass
            # that follows a rename writes it again, and deletes this copy.
            id = self._id(new_name, file.path.encode())
            lines += self._indexing(id, file, hit["_source"]["stamp"])
        copied = await self._bulk(lines)
        copied.check()
        deleted = await self.delete([hit["_id"] for hit in hits])
        deleted.check()
        return len(hits)

    async def delete(self, ids: Sequence[str], stamp: int | None = None) -> Written:
        return await self._bulk([{"delete": _address(id, stamp)} for id in ids])

    async def refresh(self) -> None:
        """Let searches see all that has been written."""
        await self._connection.request("POST", f"{self._alias}/_refresh?ignore_unavailable=true")

    async def ids(
        self, repo: str, limit: int, *, after: str | None = None, older_than: int | None = None
    ) -> list[str]:
        filters: list[object] = [{"term": {"repo": repo}}]
        if older_than is not None:
            filters.append({"range": {"stamp": {"lt": older_than}}})
        if after is not None:
            filters.append({"range": {"id": {"gt": after}}})
        await self.refresh()
        reply = await self._search(filters, size=limit, sort=["id"], _source=False)
        return [hit["_id"] for hit in reply["hits"]["hits"]]

    async def counts(self, after: str | None, limit: int) -> dict[str, int]:
        """How many documents each of the next `limit` repositories has, in order."""
        page: dict[str, Any] = {"size": limit, "sources": [{"repo": {"terms": {"field": "repo"}}}]}
        if after is None:
            await self.refresh()
        else:
            page["after"] = {"repo": after}
        reply = await self._search([], size=0, aggs={"repos": {"composite": page}})
        buckets = reply["aggregations"]["repos"]["buckets"] if "aggregations" in reply else []
        return {bucket["key"]["repo"]: bucket["doc_count"] for bucket in buckets}

    async def search(
        self, words: Sequence[str], *, repo: str | None, kind: str | None, limit: int
    ) -> tuple[int, list[File]]:
        """How many paths contain every word, and the first `limit` of those files."""
        literal = (re.sub(r"[*?\\]", r"\\\g<0>", fold(word)) for word in words)
        filters: list[object] = [{"wildcard": {"folded": f"*{word}*"}} for word in literal]
        if repo:
            filters.append({"term": {"repo": repo}})
        if kind:
            filters.append({"term": {"kind": kind}})
        reply = await self._search(
            filters, size=limit, sort=["repo", "path"], track_total_hits=True
        )
        files = [msgspec.convert(hit["_source"], File) for hit in reply["hits"]["hits"]]
        return reply["hits"]["total"]["value"], files

    def _id(self, repo: str, raw_path: bytes) -> str:
        return hashlib.sha256(f"{self._realm}\0{repo}\0".encode() + raw_path).hexdigest()

    def _indexing(self, id: str, file: File, stamp: int) -> list[object]:
        """The two lines of a bulk request that write one document."""
        own = {"id": id, "realm": self._realm, "folded": fold(file.path), "stamp": stamp}
        return [{"index": _address(id, stamp)}, msgspec.structs.asdict(file) | own]

    async def _search(self, filters: Sequence[object], **body: object) -> dict[str, Any]:
        query = {"bool": {"filter": [{"term": {"realm": self._realm}}, *filters]}}
        # A shard that is away must not pass for one that is empty.
        path = f"{self._alias}/_search?allow_partial_search_results=false"
        try:
            return await self._connection.request("POST", path, {"query": query, **body})
        except OpenSearchError as error:
            if error.type != "index_not_found_exception":
                raise
            return {"hits": {"hits": [], "total": {"value": 0}}}

    async def _bulk(self, lines: Sequence[object]) -> Written:
        # Without require_alias, a write would recreate a deleted index with guessed mappings.
        path = f"{self._alias}/_bulk?require_alias=true"
        reply = await self._connection.request_lines(path, lines)
        changed = 0
        errors = []
        for item in reply["items"]:
            [result] = item.values()
            if "error" not in result:
                if result["result"] != "not_found":
                    changed += 1
            elif result["status"] != 409:  # A conflict means that a later pass got there first.
                errors.append(refusal("a document of a bulk write", result["status"], result))
        return Written(changed, errors)


def _address(id: str, stamp: int | None) -> dict[str, object]:
    fence = {} if stamp is None else {"version": stamp, "version_type": "external_gte"}
    return {"_id": id, **fence}
