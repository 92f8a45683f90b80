"""What this replica has done since it started."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque

from scribe_worker._model import failure as failures
from scribe_worker._model.outcomes import Total, failure_of, kind_of
from scribe_worker._observe import events

BUCKETS = (0.001, 0.01, 0.1, 0.5, 1, 5, 30, 120, 600)


class TypeStats:
    """One type's runs from one queue."""

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.gave_up = 0
        self.lost_leases = 0
        self.seconds = 0.0
        self.buckets = [0] * (len(BUCKETS) + 1)


class Stats:
    def __init__(self) -> None:
        self.types: defaultdict[tuple[str, str], TypeStats] = defaultdict(TypeStats)
        self.failures: deque[tuple[str, str, str]] = deque(maxlen=5)
        self._totals = dict.fromkeys(Total, 0)

    def totals(self) -> dict[str, int]:
        return {total.value: count for total, count in self._totals.items()}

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
        self._totals[kind_of(ran.outcome).total] += 1
        if event.write is not None and event.write.gave_up:
            stats.gave_up += 1
        if failure := failure_of(ran.outcome):
            self.failures.append((ran.row.type, ran.row.key, failures.summary(failure)))
