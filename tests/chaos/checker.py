"""Judges a run of chaos from the handlers' and producers' own records."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from tests.chaos.world import LEASE_SECONDS


@dataclass
class Run:
    key: str
    count: int
    read_at: float  # By the database's clock. The other times are this machine's monotonic clock.
    pid: int
    replica: str
    began: float
    last_seen: float
    finished: bool = False


def runs_from(marks):
    runs = {}
    for mark in marks:
        if mark["mark"] == "start":
            facts = {name: mark[name] for name in ("key", "count", "read_at", "pid", "replica")}
            runs[mark["run"]] = Run(**facts, began=mark["at"], last_seen=mark["at"])
        else:
            runs[mark["run"]].last_seen = mark["at"]
            runs[mark["run"]].finished = mark["mark"] == "end"
    return list(runs.values())


def check(runs, wakes, counters, losses, freezes):
    """Return the violations, and how many overlaps a loss or a freeze accounts for."""
    violations, excused = [], 0
    by_key = defaultdict(list)
    for run in runs:
        by_key[run.key].append(run)

    for wake in wakes:
        if (wake["count"] or 0) > counters.get(wake["key"], 0):
            violations.append(f"lost commit: {wake} is beyond the final counter")
    for key, final in counters.items():
        last = max(by_key[key], key=lambda run: run.read_at, default=None)
        finished = any(run.finished and run.count == final for run in by_key[key])
        if last is None or last.count != final or not finished:
            violations.append(f"lost wake: {key} reached {final}, and its last run was {last}")

    for key, each in by_key.items():
        if any(run.count > counters.get(key, 0) for run in each):
            violations.append(f"rolled-back wake ran: {key}")
        # A read's time is taken just after its snapshot, so only runs well apart are ordered.
        for before, after in pairwise(sorted(each, key=lambda run: run.read_at)):
            if after.count < before.count and after.read_at > before.read_at + 1e-3:
                violations.append(f"stale outcome changed a row: {before} then {after}")
        each.sort(key=lambda run: run.began)
        for index, first in enumerate(each):
            for second in each[index + 1 :]:
                if second.began >= first.last_seen:
                    break
                if _excused(first, second, losses, freezes):
                    excused += 1
                else:
                    violations.append(f"overlap, so a lease failed: {first} and {second}")
    return violations, excused


def _excused(first, second, losses, freezes):
    if first.replica == second.replica:
        return False
    # A run starts within a lease of its claim or renewal, and what matters happened after that.
    since = first.began - LEASE_SECONDS
    return any(began < second.began and ended > since for began, ended in losses) or any(
        name in (first.replica, second.replica) and began < second.began and ended > since
        for name, began, ended in freezes
    )
