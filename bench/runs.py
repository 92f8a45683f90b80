"""The log in which handlers note their runs, and the figures that follow from it."""

import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from bench.processes import POLL_SECONDS, wait_until

STALL_SECONDS = 40
Figures = dict[str, float]


class Run(NamedTuple):
    """Times are nanoseconds on the monotonic clock, which all processes share."""

    id: int
    began: int
    ended: int


class RunLog:
    def __init__(self, path: Path, check: Callable[[], None]) -> None:
        """`check` raises if there is no point in waiting any longer."""
        path.touch()
        self.path = path
        self._check = check
        self._bytes = 0
        self._count = 0

    def count(self) -> int:
        """Cheap enough to poll beside a drain, since it parses nothing."""
        with self.path.open("rb") as log:
            log.seek(self._bytes)
            new = log.read()
        self._bytes += len(new)
        self._count += new.count(b"\n")
        return self._count

    def wait_for(self, count: int) -> None:
        seen = self.count()
        grew_at = time.monotonic()
        while seen < count:
            self._check()
            time.sleep(POLL_SECONDS)
            if self.count() > seen:
                seen = self._count
                grew_at = time.monotonic()
            elif time.monotonic() - grew_at > STALL_SECONDS:
                raise TimeoutError(f"Stalled after {seen} of {count} runs.")

    def runs(self) -> list[Run]:
        return [_parse(line) for line in self._lines()]

    def _lines(self) -> list[str]:
        return self.path.read_text().split("\n")[:-1]  # The last is empty or unfinished.

    def run_of(self, id: int, number: int = 0) -> Run:
        """Wait for one job's run. Its first has the number 0."""
        prefix = f"{id} "

        def lines() -> list[str]:
            self._check()
            return [line for line in self._lines() if line.startswith(prefix)]

        wait_until(lambda: len(lines()) > number, f"job {id} to run", STALL_SECONDS)
        return _parse(lines()[number])

    def first_runs(self, count: int) -> dict[int, Run]:
        """Each job's first run, once every ID below `count` has had one."""
        missing = count - self.count()
        while True:
            self.wait_for(self._count + missing)
            first = {run.id: run for run in reversed(self.runs())}
            missing = len(set(range(count)) - first.keys())
            if not missing:
                return first


def _parse(line: str) -> Run:
    return Run(*map(int, line.split()))


def per_second(times_ns: Collection[int]) -> float:
    return (len(times_ns) - 1) * 1e9 / (max(times_ns) - min(times_ns))


def percentile_ms(durations_ns: Iterable[float], percent: int) -> float:
    ordered = sorted(durations_ns)
    return ordered[round((len(ordered) - 1) * percent / 100)] / 1e6


def spread(name: str, durations_ns: Collection[float]) -> Figures:
    return {
        f"{name}_p50_ms": percentile_ms(durations_ns, 50),
        f"{name}_worst_ms": percentile_ms(durations_ns, 100),
    }


def most_at_once(runs: Collection[Run]) -> int:
    changes = [(run.began, 1) for run in runs] + [(run.ended, -1) for run in runs]
    running = 0
    most = 0
    for _, change in sorted(changes):
        running += change
        most = max(most, running)
    return most


def busy_percent(runs: Collection[Run], places: int) -> float:
    """How full the places were, from when they could first all be taken until the last start."""
    starts = sorted(run.began for run in runs)
    first = starts[places - 1]
    last = starts[-1]
    busy = sum(max(0, min(run.ended, last) - max(run.began, first)) for run in runs)
    return 100 * busy / (places * (last - first))
