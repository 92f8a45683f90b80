"""Raises counters and wakes their jobs in one transaction, until SIGTERM."""

import asyncio
import itertools
import json
import os
import random
import signal
import sys
from contextlib import suppress
from pathlib import Path

import uvloop

from scribe_worker import QueryError, Unavailable, connect
from scribe_worker._model.hints import Hint
from scribe_worker.records import JobId

LONG_KEYS = 3
RAISE = """
LET $count = (UPSERT ONLY type::record('counter', $key) SET count += 1).count;
fn::wake_job($type, $key, { payload: { count: $count } });
IF $roll_back { THROW 'rolled back' };
$count;
"""


async def main(name, seed):
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    record = (Path(os.environ["RECORD_DIR"]) / f"wakes-{name}.jsonl").open("w", buffering=1)
    jobs = connect()

    async def wake(type, key, chance, roll_back=False):
        try:
            variables = {"type": type, "key": key, "roll_back": roll_back}
            count = (await jobs.transaction(RAISE, variables))[-1]
        except QueryError:
            count = None
        except Unavailable:  # It may or may not have committed. The counter will say.
            return await asyncio.sleep(0.1)
        print(json.dumps({"key": key, "count": count}), file=record)
        if count and chance.random() < 0.9:  # The rest are left to the dispatcher.
            jobs._backend.hints.add("default", Hint(JobId(type, key)))
        return None

    async def bursts(lane):
        """Each key is woken a few times and never again, so a lost last wake stays lost."""
        chance = random.Random(f"{seed} {name} {lane}")
        for number in itertools.count():
            key = f"{name}.{lane}.{number}"
            for _ in range(chance.randint(1, 8)):
                await wake("short", key, chance)
                await asyncio.sleep(chance.uniform(0, 0.02))
            if chance.random() < 0.2:
                await wake("short", chance.choice([key, f"{key}.never"]), chance, roll_back=True)
            if stop.is_set():
                return

    async def long_jobs():
        chance = random.Random(f"{seed} {name}")
        while not stop.is_set():
            for number in range(LONG_KEYS):
                await wake("long", f"long.{number}", chance)
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 1)

    await asyncio.gather(long_jobs(), *map(bursts, range(8)))
    await jobs.close()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
