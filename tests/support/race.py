"""A producer that raises a few counters and wakes their jobs, and the handler that reads them."""

import asyncio
import json
import os
import sys
from pathlib import Path

from scribe_worker import App, Next, connect
from scribe_worker._store.surreal import connection

RECORD = Path(os.environ["RECORD_DIR"]) / "race.jsonl"
RAISE = """
LET $count = (UPSERT ONLY type::record('counter', [$realm, $key]) SET count += 1).count;
fn::wake_job('race', $key, { realm: $realm, payload: { count: $count } });
$count;
"""

app = App()


@app.handler("race")
def race(job, signal):
    with RECORD.open("a") as file:
        print(json.dumps({"key": job.key, **job.payload}), file=file)
    # Both kinds of write race the wakes: an update, then a delete.
    return None if job.payload.get("again") else Next(payload={**job.payload, "again": True})


async def produce(wakes):
    conflicts = 0
    is_conflict = connection._is_conflict

    def counting(error):
        nonlocal conflicts
        conflicts += is_conflict(error)
        return is_conflict(error)

    connection._is_conflict = counting
    async with connect() as jobs:
        for number in range(wakes):
            key = str(number % 3)
            count = (await jobs.transaction(RAISE, {"realm": jobs.realm, "key": key}))[-1]
            if job := await jobs.get("race", key):
                assert job.payload["count"] >= count, "an outcome overwrote a wake"
            else:
                runs = [json.loads(line) for line in RECORD.read_text().split("\n")[:-1]]
                assert any(r["key"] == key and r["count"] >= count for r in runs), "lost a wake"
    print(conflicts)


if __name__ == "__main__":
    asyncio.run(produce(int(sys.argv[1])))
