"""A drain ends runs, then stores outcomes, then lets leases go, all by its deadline."""

import asyncio
import time

import pytest

from scribe_worker._model.registry import Policy
from scribe_worker._queue.protocol import Then
from scribe_worker._supervisor.timing import FLUSH_SECONDS, GRACE_SECONDS
from tests.supervisor.replica import moment

SECONDS = 40


async def begin_drain(replica):
    """The task gives the seconds that the drain took."""

    async def timed():
        began = time.monotonic()
        await replica.parts.drain.run()
        return time.monotonic() - began

    task = asyncio.create_task(timed())
    await moment()
    return task


@pytest.fixture(params=[1, 10], ids=["own", "shared"])
async def replica(start, request):
    return await start(drain_seconds=SECONDS, policies={"t": Policy(per_slot=request.param)})


async def test_an_idle_replica_leaves_at_once(replica):
    assert await (await begin_drain(replica)) < 0.1


async def test_a_run_may_finish_and_no_other_starts(replica):
    await replica.wake("a")
    drain = await begin_drain(replica)
    await replica.wake("b")
    await asyncio.sleep(10)
    await replica.end("a")
    assert await drain < 11
    assert (replica.pool.started, replica.queue.ends()) == (["a"], [("a", Then.DONE)])


async def test_a_late_run_is_signalled_then_killed_and_counts_no_attempt(replica):
    await replica.wake("a")
    executor = replica.executor_of("a")
    drain = await begin_drain(replica)
    await asyncio.sleep(SECONDS - GRACE_SECONDS - 1)
    assert executor.signalled == set()
    await asyncio.sleep(2)
    assert (executor.signalled, executor.exited.done()) == ({"a"}, False)
    assert await drain == pytest.approx(SECONDS, abs=0.1)
    assert (replica.store.writes, replica.queue.ends()) == ({}, [("a", Then.FRONT)])


async def test_a_hurried_drain_gives_a_run_one_second(replica):
    await replica.wake("a")
    drain = await begin_drain(replica)
    replica.parts.drain.hurry.set()
    assert await drain == pytest.approx(1.1, abs=0.1)
    assert replica.queue.ends() == [("a", Then.FRONT)]


@pytest.mark.parametrize("step", ["claiming", "reading"])
async def test_a_claim_that_is_under_way_is_given_back(replica, step):
    gate = replica.queue.claiming if step == "claiming" else replica.store.reading
    gate.hold()
    await replica.wake("a")
    drain = await begin_drain(replica)
    gate.open()
    await drain
    assert (replica.pool.started, replica.queue.ends()) == ([], [("a", Then.FRONT)])


async def test_an_outcome_is_worth_the_rest_of_the_drain(replica):
    await replica.wake("a")
    replica.store.settling.hold()
    await replica.end("a")
    drain = await begin_drain(replica)
    await asyncio.sleep(SECONDS - 1)
    assert not drain.done()
    replica.store.settling.open()
    await drain
    assert replica.queue.ends() == [("a", Then.DONE)]


async def test_a_silent_queue_is_not_worth_the_rest_of_the_drain(replica):
    await replica.wake("a")
    replica.queue.notifying.hold()
    await replica.end("a")
    assert await (await begin_drain(replica)) == pytest.approx(FLUSH_SECONDS, abs=0.1)
