"""The producer process: `produce.py MODULE START STOP GAP_SECONDS`, or a type for `wake_many`."""

import asyncio
import importlib
import inspect
import os
import sys
import time


async def produce(module: str, start: str, stop: str, how: str) -> None:
    """Print the time at which each call began. The gap is from start to start."""
    tasks, ids, began = importlib.import_module(module), range(int(start), int(stop)), []
    if how.isalpha():
        began = await tasks.send_many(ids, how)
    else:
        send, gap = await tasks.connect(), float(how)
        for job_id in ids:
            began.append(time.monotonic_ns())
            if inspect.isawaitable(result := send(job_id)):
                await result
            if gap:
                await asyncio.sleep(gap - (time.monotonic_ns() - began[-1]) / 1e9)
        await asyncio.sleep(0.1)
    print(*began, flush=True)
    os._exit(0)  # Spares each task module a way to close its connections.


asyncio.run(produce(*sys.argv[1:]))
