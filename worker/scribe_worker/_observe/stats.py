"""What this replica has done since it started."""

import operator
from bisect import bisect_left
from collections import Counter, defaultdict, deque

from scribe_worker._model import failure as failures
from scribe_worker._model.outcomes import Total, failure_of, kind_of
from scribe_worker._observe import events
from scribe_worker._queue.protocol import Tally

BUCKETS = (0.001, 0.01, 0.1, 0.5, 1, 5, 30, 120, 600)


class TypeStats:
    """One type's runs from one queue."""

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.failures = 0
        self.gave_up = 0
        self.lost_leases = 0
        self.seconds = 0.0
        self.buckets = [0] * (len(BUCKETS) + 1)


class Stats:
    def __init__(self) -> None:
        self.types: defaultdict[tuple[str, str], TypeStats] = defaultdict(TypeStats)
        self.failures: deque[tuple[str, str, str]] = deque(maxlen=5)
        self._totals = dict.fromkeys(Total, 0)
        self._taken: dict[tuple[str, str], Tally] = {}

    def totals(self) -> dict[str, int]:
        return {total.value: count for total, count in self._totals.items()}

    def take_tallies(self, queue: str) -> dict[str, Tally]:
        """Each type's runs from this queue since the last call."""
        tallies = {}
        for (its_queue, type), stats in self.types.items():
            if its_queue != queue:
                continue
            before = self._taken.get((queue, type), Tally())
            now = Tally(sum(stats.buckets), stats.failures, stats.seconds)
            if now.runs > before.runs:
                self._taken[queue, type] = now
                tallies[type] = Tally(*map(operator.sub, now, before))
        return tallies

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.RunEnded):
            self._count(event)
        elif isinstance(event, events.LeaseLost):
            self.types[event.queue, event.id.type].lost_leases += 1

    def _count(self, event: events.RunEnded) -> None:
        ran = event.ran
        stats = self.types[ran.row.queue, ran.row.type]
        stats.statuses[events.status_of(ran, event.write)] += 1
        stats.seconds += ran.seconds
        stats.buckets[bisect_left(BUCKETS, ran.seconds)] += 1
        total = kind_of(ran.outcome).total
        self._totals[total] += 1
        if total is not Total.COMPLETED:
            stats.failures += 1
        if event.write is not None and event.write.gave_up:
            stats.gave_up += 1
        if failure := failure_of(ran.outcome):
            self.failures.append((ran.row.type, ran.row.key, failures.summary(failure)))
