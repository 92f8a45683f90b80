"""What this replica has done since it started."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque

from scribe_worker._executor.frames import Outcome
from scribe_worker._model import failure
from scribe_worker.records import JobId

BUCKETS = (0.001, 0.01, 0.1, 0.5, 1, 5, 30, 120, 600)


class Stats:
    def __init__(self) -> None:
        self.outcomes: Counter[tuple[str, str]] = Counter()  # By type and kind.
        self.lost_leases: Counter[str] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.buckets: Counter[tuple[str, int]] = Counter()  # By type and index in BUCKETS.
        self.failures: deque[tuple[str, str, str]] = deque(maxlen=5)

    def add(self, id: JobId, outcome: Outcome, seconds: float) -> None:
        self.outcomes[id.type, outcome.kind] += 1
        self.seconds[id.type] += seconds
        self.buckets[id.type, bisect_left(BUCKETS, seconds)] += 1
        if outcome.failure is not None:
            self.failures.append((id.type, id.key, failure.summary(outcome.failure)))

    def totals(self) -> dict[str, int]:
        totals = {"completed": 0, "failed": 0, "crashed": 0}
        names = {"retry": "failed", "failed": "failed", "timeout": "failed", "crashed": "crashed"}
        for (_, kind), count in self.outcomes.items():
            totals[names.get(kind, "completed")] += count
        return totals
