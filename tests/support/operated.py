"""An app with one handler for each thing that an operator may be shown."""

import asyncio

from scribe_worker import App, Done, GiveUp, Limit, Park, Wait, Wake
from tests.support.app import HERE

app = App()


async def gate(name):
    while not (HERE / f"gate-{name}").exists():
        await asyncio.sleep(0.02)


@app.handler("sum")
async def total(job, signal):
    parts = await job.children()
    if parts is None:
        return Wait([Wake("part", f"{job.key}/{n}", {"n": n}) for n in range(4)])
    return Done({"total": sum(part.result for part in parts)})


@app.handler("part")
async def part(job, signal):
    if job.payload["n"] == 3:
        job.progress(30, 120)
        await gate("part")
    return Done(job.payload["n"])


@app.handler("strict")
async def strict(job, signal):
    children = await job.children()
    if children is None:
        return Wait([Wake("mendable", job.key)])
    if children[0].state == "done":
        return Done("whole")
    if job.key == "parks":
        return Park()
    raise GiveUp("A child failed.", code="incomplete")


@app.handler("mendable")
async def mendable(job, signal):
    if not (HERE / "gate-mended").exists():
        raise GiveUp("Not yet.", code="outage")


@app.handler("loop")
async def loop(job, signal):
    if await job.children() is None:
        return Wait([Wake("loop", "b" if job.key == "a" else "a")])
    return Park()


@app.handler("hook", per_slot=50, group_limit=Limit(running=3))
async def hook(job, signal):
    await gate("hook")


@app.handler("single", limit=Limit(running=1))
async def single(job, signal):
    await gate("single")


@app.handler("doomed")
async def doomed(job, signal):
    raise GiveUp("The endpoint is gone.", code="gone")


@app.handler("quick")
async def quick(job, signal):
    return Park() if job.key == "parks" else None
