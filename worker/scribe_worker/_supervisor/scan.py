"""Where the dispatcher reads next in one type's due rows. No I/O; times are microseconds.

A sweep reads from the oldest row to the time at which it began, so arrivals can't keep it from
ending. While a long sweep is under way, the edge reads the rows that have only just become due.
"""

from dataclasses import dataclass

from scribe_worker._model.clock import SECOND
from scribe_worker._store.protocol import Cursor, Scanned

SLOW_COMMIT = 5 * SECOND  # A row can appear this long after its runAt and still be seen at once.
EDGE_LAG = 2 * SECOND


@dataclass
class Stretch:
    """A sweep or an edge: the part of the index from `cursor` to `end`."""

    cursor: Cursor
    end: int
    open: bool = True
    oldest: int | None = None  # The first due runAt that it met.
    upcoming: int | None = None  # The first runAt beyond its end.

    def advance(self, rows: list[Scanned], limit: int) -> list[Scanned]:
        """Move past what a read returned, and give the rows that are due."""
        due = [row for row in rows if row.at <= self.end]
        if due and self.oldest is None:
            self.oldest = due[0].at
        if len(due) == limit:
            self.cursor = Cursor(self.cursor.type, due[-1].at, due[-1].key)
        elif self.cursor.key is not None:
            self.cursor = self.cursor._replace(key=None)  # The ties are done.
        else:
            if due:
                self.cursor = self.cursor._replace(at=due[-1].at)
            if len(rows) > len(due):
                self.upcoming = rows[len(due)].at
            self.open = False
        return due


class Scan:
    def __init__(self, type: str) -> None:
        self._type = type
        self._sweep: Stretch | None = None
        self._edge: Stretch | None = None

    @property
    def sweeping(self) -> bool:
        return self._sweep is not None and self._sweep.open

    def has_work(self, by: int) -> bool:
        """Whether its last sweep met a due row, or one that is due by then."""
        sweep = self._sweep
        if sweep is None:
            return False
        is_upcoming = sweep.upcoming is not None and sweep.upcoming <= by
        return sweep.open or sweep.oldest is not None or is_upcoming

    def stretches(self, now: int, from_start: bool) -> list[Stretch]:
        """What to read in this round of dispatch."""
        sweep = self._sweep
        if sweep is not None and sweep.open:
            # The edge gives up a crowd at one runAt, and any lag, leaving those to the next sweep.
            at = sweep.end if self._edge is None else self._edge.cursor.at
            self._edge = Stretch(Cursor(self._type, min(now, max(at, now - EDGE_LAG))), now)
            return [self._edge, sweep]
        # Deleted rows slow a scan until compaction, so most sweeps skip the dead stretch.
        floor = 0
        if sweep is not None and not from_start:
            floor = min(sweep.oldest or now, sweep.end - SLOW_COMMIT, now) - 1
        self._sweep = Stretch(Cursor(self._type, floor), now)
        self._edge = None
        return [self._sweep]
