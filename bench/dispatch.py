"""What one round of dispatch costs as the table grows."""

import statistics
import time

import uvloop

from bench.lab import Bench
from bench.runs import Figures
from bench.workers import scribe
from scribe_worker._backend import Backend
from scribe_worker._model.registry import Policy
from scribe_worker._queue.protocol import Room, Terms
from scribe_worker._supervisor.dispatcher import Dispatcher
from scribe_worker.records import NEVER
from scribe_worker.settings import Settings

ROUNDS = 31  # A second each, so that they take in a sweep from the index's start.
SIZES = {"waiting": 1_000_000, "due": 1_000_000, "retired": 500_000}

# Rows as a wake makes them, generated in the database because that is quicker.
INSERT = """
INSERT INTO background_job (
    SELECT ["default", "job", <string> $this] AS id, "default" AS realm, "default" AS queue,
        "job" AS type, <string> $this AS key, $at ?? time::now() + $delay AS runAt,
        time::now() AS createdAt, <string> rand::uuid() AS generation, 0 AS attempts
    FROM <array> $start..$stop
) RETURN NONE
"""
RETIRE = """
DELETE (<array> $start..$stop)
    .map(|$n| type::record("background_job", ["default", "job", <string> $n]))
"""


async def _measure(settings: Settings, rows: str, count: int, rounds: int) -> Figures:
    async with Backend(settings) as servers:
        for start in range(0, count, 500):
            # Half of the waiting rows are parked, and half are due in a week.
            at = NEVER if rows == "waiting" and start % 1000 else None
            insert = INSERT.replace("$delay", "1w" if rows == "waiting" else "0s")
            await servers.database.query(insert, {"start": start, "stop": start + 500, "at": at})
            if rows == "retired":
                await servers.database.query(RETIRE, {"start": start, "stop": start + 500})
        await servers.database.query(INSERT.replace("$delay", "0s"), {"start": -50, "stop": 0})

        rate = settings.dispatch_rate
        dispatcher = Dispatcher(
            servers.store.jobs, servers.queue("default"), "default", {"job": Policy()}, rate
        )
        costs = []
        for _ in range(rounds):
            began = time.monotonic()
            await dispatcher.dispatch(await servers.store.jobs.now(), ["job"])
            costs.append((time.monotonic() - began) * 1000)
            await dispatcher.rest()
        terms = Terms({"job": Policy()}, lease_seconds=60, start_seconds=60)
        claimed = await servers.queue("default").claim(terms, "check", Room(50))
        if len(claimed.taken) < 50:
            raise RuntimeError("The dispatcher did not queue the due rows.")
    return {"median_ms": statistics.median(costs), "worst_ms": max(costs)}


def cost(bench: Bench, rows: str, full_count: int) -> Figures:
    """With 50 due rows beside others that are waiting, due or retired."""
    count = bench.sized(full_count)
    rounds = bench.sized(ROUNDS, least=3)
    with bench.lab(scribe()) as lab:
        return uvloop.run(_measure(Settings.load(**lab.settings), rows, count, rounds))
