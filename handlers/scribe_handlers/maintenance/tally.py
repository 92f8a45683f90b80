"""A scan's working lists. They are rows, so that its memory doesn't grow with the realm."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from scribe_worker import Client

_PEEK = """encoding::json::encode(SELECT VALUE [record::id(id)[2], counts ?? {}]
    FROM type::record("maintenance_tally", $list..array::append($list, ..)) LIMIT $limit)"""
_ADD = """FOR $entry IN encoding::json::decode($entries) {
    LET $tally = type::record("maintenance_tally", array::append($list, $entry[0]));
    LET $counts = $tally.counts ?? {};
    UPSERT $tally CONTENT { repo: $entry[0], counts: object::extend(
        $counts, object::from_entries([[$store, ($counts[$store] ?? 0) + $entry[1]]])
    ) } RETURN NONE;
};"""
_NOTE = """FOR $entry IN encoding::json::decode($entries) {
    UPSERT type::record("maintenance_tally", array::append($list, $entry[0]))
    CONTENT { repo: $entry[1] } RETURN NONE;
};"""
_LOOK_UP = """SELECT VALUE repo FROM encoding::json::decode($entries).map(
    |$name| type::record("maintenance_tally", array::append($list, $name))
) WHERE repo != NONE"""
_STRIKE = """DELETE encoding::json::decode($entries).map(
    |$name| type::record("maintenance_tally", array::append($list, $name))
);"""


class Edit(NamedTuple):
    """Statements for the scan to commit with its position, so that no page counts twice."""

    sql: str
    variables: dict[str, Any]


class Tally:
    """One list: the rows `maintenance_tally:[realm, list, name]`."""

    def __init__(self, jobs: Client, name: str) -> None:
        self._jobs = jobs
        self._list = [jobs.realm, name]

    async def peek(self, limit: int) -> dict[str, dict[str, int]]:
        """The first names, each with its counts by store."""
        [found] = await self._jobs.transaction(_PEEK, {"list": self._list, "limit": limit})
        return dict(msgspec.json.decode(found, type=list[tuple[str, dict[str, int]]]))

    async def look_up(self, names: Iterable[str]) -> list[str]:
        """The repositories that were noted under any of these names."""
        [found] = await self._jobs.transaction(*self._edit(_LOOK_UP, names))
        return list(found)

    def add(self, store: str, counts: Mapping[str, int]) -> Edit:
        return self._edit(_ADD, counts.items(), store=store)

    def note(self, repositories: Mapping[str, str]) -> Edit:
        return self._edit(_NOTE, repositories.items())

    def strike(self, names: Iterable[str]) -> Edit:
        return self._edit(_STRIKE, names)

    def _edit(self, sql: str, entries: Iterable[object], **variables: str) -> Edit:
        encoded = msgspec.json.encode(list(entries)).decode()
        return Edit(sql, {"list": self._list, "entries": encoded, **variables})
