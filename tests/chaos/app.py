"""The handlers under chaos. Their record of every run is all that the checker knows of them."""

import asyncio
import json
import os
import random
import time
from pathlib import Path

from scribe_worker import App, Next, Retry

LONG_SECONDS = 5  # Longer than a lease, so these runs depend on renewal.

app = App()
RECORD = os.open(
    Path(os.environ["RECORD_DIR"]) / "runs.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT
)


def mark(job, name, **more):
    line = {"run": f"{os.getpid()} {job.now} {job.key}", "mark": name, "at": time.monotonic()}
    os.write(RECORD, json.dumps(line | more).encode() + b"\n")


@app.handler("short")
@app.handler("long")
async def handle(job, signal):
    facts = {"key": job.key, "count": job.payload["count"], "read_at": job.now.timestamp()}
    mark(job, "start", **facts, pid=os.getpid(), replica=os.environ["CHAOS_REPLICA"])
    chance = random.Random(f"{os.environ['CHAOS_SEED']} {job.key} {job.payload} {job.attempts}")
    if job.type == "long":
        ends = time.monotonic() + LONG_SECONDS
        while time.monotonic() < ends and not signal.is_set():
            await asyncio.sleep(0.05)
            mark(job, "alive")  # A run that is killed can't say when it ended.
    else:
        await asyncio.sleep(chance.uniform(0, 0.02))
    mark(job, "stopped" if signal.is_set() else "end")
    # Outcomes that carry the payload would, if stale and applied, turn its count back.
    step = {**job.payload, "step": job.payload.get("step", 0) + 1}
    if job.type == "long" or (roll := chance.random()) > 0.2:
        return None
    if roll > 0.06:
        return Next(payload=step)
    if roll > 0.03:
        return Retry(payload=step)
    raise RuntimeError


@app.handler("noop")
async def noop(job, signal):
    pass


def without(text, *checks):
    for check in checks:
        assert check in text, check
        text = text.replace(check, "true")
    return text


# The checker must fail when a fence is removed. The supervisor imports this module too.
if os.environ.get("CHAOS_REMOVE") == "generation":
    from scribe_worker._store.surreal.settling import SQL

    SQL["retire"] = without(SQL["retire"], "generation IN $generations")
    SQL["update"] = without(SQL["update"], "generation = $write.generation")
elif os.environ.get("CHAOS_REMOVE") == "token":
    from scribe_worker._queue.valkey import queue

    queue._NOTIFY = queue.Script(without(queue._NOTIFY.source, "owner == token"))

if skew := float(os.environ.get("CLOCK_SKEW", 0)):
    import time_machine

    time_machine.travel(time.time() + skew).start()
