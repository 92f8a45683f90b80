"""What an operator changes and counts."""

from typing import Literal

import msgspec

from scribe_worker._store.surreal.connection import Database
from scribe_worker._store.surreal.paging import SQL
from scribe_worker.records import NEVER, JobId

BACKLOG_ROWS = 10_000


class Backlog(msgspec.Struct):
    """The states of one type's earliest rows in one queue. Running jobs count as due."""

    queue: str
    type: str
    due: int
    scheduled: int
    retrying: int
    parked: int
    lag: float  # Seconds for which the oldest due job has been due.
    capped: bool  # There are more rows than were counted.


class Controls:
    def __init__(self, database: Database, realm: str) -> None:
        self._database, self._realm = database, realm

    async def change(self, action: Literal["retry", "park", "cancel"], id: JobId) -> str | None:
        """Return the job's queue, or None if there is no such job."""
        variables = {"id": [self._realm, *id], "never": NEVER}
        [queues] = await self._database.query(SQL[action], variables)
        return queues[0] if queues else None

    async def switch(self, action: Literal["pause", "resume"], entry: str) -> bool:
        """Return whether it was paused before."""
        [[before]] = await self._database.query(SQL[action], {"realm": self._realm, "entry": entry})
        return entry in before

    async def lanes(self) -> list[tuple[str, str]]:
        """Each (queue, type) that has a row, found by hopping along the index."""
        found = [("", "")]
        while True:
            queue, type = found[-1]
            beyond = {"after_queue": f"{queue} ", "after_type": f"{type} "}
            variables = {"realm": self._realm, "queue": queue, **beyond}
            same_queue, next_queue = await self._database.query(SQL["next_lane"], variables)
            if not (rows := same_queue or next_queue):
                return found[1:]
            found.append((rows[0]["queue"], rows[0]["type"]))

    async def backlog(self, queue: str, type: str, limit: int = BACKLOG_ROWS) -> Backlog:
        lane = {"queue": queue, "type": type}
        variables = {**lane, "realm": self._realm, "limit": limit, "never": NEVER}
        counts = (await self._database.query(SQL["backlog"], variables))[-1]
        return msgspec.convert({**lane, **counts, "capped": counts["rows"] == limit}, Backlog)
