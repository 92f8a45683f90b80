"""How late timed jobs start, at default settings."""

import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from bench.lab import Bench
from bench.runs import Figures, spread
from bench.workers import SCENARIOS
from scribe_worker import Wake

DELAY_SECONDS = 5
EVERY_SECONDS = 2
TICK_ID = -2  # As in scenario_tasks.py.


def delayed(bench: Bench) -> Figures:
    """Jobs that fall due at one moment."""
    count = bench.sized(5000)
    lead_seconds = 3
    with bench.lab(SCENARIOS) as lab, lab.working():
        at = datetime.now(UTC) + timedelta(seconds=lead_seconds)
        due = time.monotonic_ns() + lead_seconds * 10**9
        lab.wake(Wake("job", str(number), at=at) for number in range(count))
        if time.monotonic_ns() > due:
            raise RuntimeError("The jobs fell due before all of them had been woken.")
        lateness = [run.began - due for run in lab.log.first_runs(count).values()]
    return {"late_least_ms": min(lateness) / 1e6, **spread("late", lateness)}


def repeated(bench: Bench, type: str, full_count: int, runs: int) -> Figures:
    """Jobs that ask to run again in five seconds: how much longer than that each gap is."""
    count = bench.sized(full_count)
    delay = bench.sized(DELAY_SECONDS, least=1)
    with bench.lab(SCENARIOS) as lab:
        lab.wake(Wake(type, str(number), {"delay": delay}) for number in range(count))
        with lab.working():
            lab.log.wait_for(count * runs)
        starts = defaultdict(list)
        for run in lab.log.runs():
            starts[run.id].append(run.began)
    lateness = [
        later - earlier - delay * 1e9
        for times in starts.values()
        for earlier, later in pairwise(times)
    ]
    fewest = min(len(starts[id]) for id in range(count))
    return {"late_least_ms": min(lateness) / 1e6, **spread("late", lateness), "fewest_runs": fewest}


def every(bench: Bench) -> Figures:
    """A recurring job, while 100 ms jobs fill the slots. Its most punctual run sets the beat."""
    ticks = bench.sized(9, least=3)
    with bench.lab(SCENARIOS) as lab:
        lab.wake(Wake("slow", str(number)) for number in range(2000))
        with lab.working(PEERS_EVERY=str(EVERY_SECONDS)):
            starts = [lab.log.run_of(TICK_ID, number).began for number in range(ticks)]
    offsets = [start - number * EVERY_SECONDS * 1e9 for number, start in enumerate(starts)]
    lateness = [offset - min(offsets) for offset in offsets]
    return {"last_late_ms": lateness[-1] / 1e6, "late_worst_ms": max(lateness) / 1e6}
