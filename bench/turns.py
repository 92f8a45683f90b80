"""Which job goes next: crowds, groups and limits."""

import time

import uvloop

from bench.lab import Bench, Lab
from bench.runs import Figures, busy_percent, most_at_once, percentile_ms, spread
from bench.workers import SCENARIOS
from scribe_worker import BlockingClient, Limit, Wake
from scribe_worker._backend import Backend
from scribe_worker._model.hints import Hint, Place
from scribe_worker._model.registry import Policy
from scribe_worker._queue.protocol import BATCH, Notice, Room, Terms, Then
from scribe_worker.records import JobId
from scribe_worker.settings import Settings

# How a newcomer differs from a crowd of the type `slow`, in the group `big`, at priority 0.
NEWCOMERS = {
    "group": {"type": "slow", "group": "small"},
    "type": {"type": "other", "group": "big"},
    "priority": {"type": "slow", "group": "big", "priority": 1},
}
FREE_GROUPS = 2
# As scenario_tasks.py has them: each type's limit, and the jobs that fill it for four seconds.
RUNNING_LIMITS = {"running": (4, 160), "group": (4, 160), "shared": (100, 2000)}
STARTS_LIMIT = 100


def crowd(bench: Bench) -> Figures:
    """From the first slot that comes free after a newcomer's wake, until the newcomer starts."""
    count = bench.sized(100_000, least=1000)
    figures = {}
    with bench.lab(SCENARIOS) as lab:
        lab.wake(Wake("slow", str(number), group="big") for number in range(count))
        with lab.working(), lab.client() as jobs:
            lab.log.wait_for(10)
            id = count
            for name, options in NEWCOMERS.items():
                waits = []
                for _ in range(bench.sized(8, least=2)):
                    id += 1
                    waits.append(_wait_for_turn(lab, jobs, Wake(key=str(id), **options)))
                figures |= spread(name, waits)
    return figures


def _wait_for_turn(lab: Lab, jobs: BlockingClient, wake: Wake) -> int:
    jobs.wake_many([wake])
    woken = time.monotonic_ns()
    run = lab.log.run_of(int(wake.key))
    freed = min(other.ended for other in lab.log.runs() if other.ended > woken)
    return max(run.began - freed, 0)


def claim(bench: Bench) -> Figures:
    """One claim's time, where every group has a job ready and all but two are at their limit."""
    figures = {}
    with bench.lab(SCENARIOS) as lab:
        for groups in sorted({10, bench.sized(1000), bench.sized(100_000)}):
            costs = uvloop.run(_claim_costs(Settings.load(**lab.settings), groups))
            figures[f"groups_{groups}_p50_ms"] = percentile_ms(costs, 50)
            figures[f"groups_{groups}_worst_ms"] = percentile_ms(costs, 100)
    return figures


async def _claim_costs(settings: Settings, groups: int) -> list[int]:
    policy = Policy(group_limit=Limit(running=1))
    terms = Terms({"job": policy}, lease_seconds=3600, start_seconds=60)
    rounds = 500

    def hints(names: list[str], each: int) -> list[Hint]:
        return [
            Hint(JobId("job", f"{name}/{number}"), Place(group=name))
            for name in names
            for number in range(each)
        ]

    async with Backend(settings) as backend:
        queue = backend.queue(f"groups-{groups}")
        full = [f"full-{number}" for number in range(groups - FREE_GROUPS)]
        for start in range(0, len(full), BATCH // 2):
            names = full[start : start + BATCH // 2]
            await queue.enqueue(hints(names, 2))
            left = len(names)
            while left:
                taken = (await queue.claim(terms, "holder", Room(left))).taken
                if not taken:
                    raise RuntimeError("A group under its limit gave no job.")
                left -= len(taken)
        for number in range(FREE_GROUPS):
            await queue.enqueue(hints([f"free-{number}"], rounds))

        costs = []
        for number in range(rounds):
            token = f"round-{number}"
            began = time.monotonic_ns()
            taken = (await queue.claim(terms, token, Room(16))).taken
            costs.append(time.monotonic_ns() - began)
            if len(taken) != FREE_GROUPS:
                raise RuntimeError(f"A claim took {len(taken)} jobs, not {FREE_GROUPS}.")
            await queue.notify(
                [Notice(job.id, token, Then.DONE, job.place, limited=policy) for job in taken]
            )
    return costs


def running_limit(bench: Bench, type: str) -> Figures:
    """How much of a limit on runs at once three replicas use."""
    limit, full_count = RUNNING_LIMITS[type]
    count = bench.sized(full_count, least=3 * limit)
    with bench.lab(SCENARIOS) as lab, lab.working(replicas=3):
        lab.wake(Wake(type, str(number), group="tenant") for number in range(count))
        runs = lab.log.first_runs(count).values()
    return {
        "used_percent": busy_percent(runs, limit),
        "limit": limit,
        "most_at_once": most_at_once(runs),
    }


def starts_limit(bench: Bench) -> Figures:
    """How much of a limit on starts in a second three replicas use."""
    seconds = bench.sized(4, least=1)
    count = STARTS_LIMIT * (seconds + 1)
    with bench.lab(SCENARIOS) as lab, lab.working(replicas=3):
        lab.wake(Wake("starts", str(number)) for number in range(count))
        starts = sorted(run.began for run in lab.log.first_runs(count).values())
    # At best, each of the last hundred starts that many seconds after its match in the first.
    elapsed = (sum(starts[-STARTS_LIMIT:]) - sum(starts[:STARTS_LIMIT])) / STARTS_LIMIT
    return {
        "used_percent": 100 * seconds * 1e9 / elapsed,
        "limit": STARTS_LIMIT,
        "most_in_a_second": max(
            sum(first <= start < first + 1e9 for start in starts) for first in starts
        ),
    }


def slots(bench: Bench) -> Figures:
    """How busy 100 ms jobs keep 16 slots."""
    count = bench.sized(640, least=48)
    with bench.lab(SCENARIOS) as lab:
        lab.wake(Wake("slow", str(number)) for number in range(count))
        with lab.working(WORKER_CONCURRENCY="16"):
            return {"busy_percent": busy_percent(lab.log.first_runs(count).values(), 16)}
