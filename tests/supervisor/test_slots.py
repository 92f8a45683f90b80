"""Slots: what starts, what is given back, and what each end of a run means."""

from asyncio import sleep

import pytest

from scribe_worker import Failure, Limit
from scribe_worker._executor import frames
from scribe_worker._model.outcomes import Raised
from scribe_worker._model.registry import Policy
from scribe_worker._observe.events import ExecutorReplaced
from scribe_worker._queue.protocol import Then
from scribe_worker._supervisor import wear
from scribe_worker._supervisor.slots import PATIENCE_SECONDS
from tests.supervisor.replica import TIMING, moment

RAISED = Raised(Failure(error_class="E"))
RATED = {"t": Policy(limit=Limit(starts=5, per=1))}


def finish_at_once(executor, key):
    if not key.startswith("slow"):
        executor.end(key)


async def test_no_run_starts_on_a_lease_that_may_have_expired(replica):
    replica.queue.claiming.hold()
    await replica.wake("a")
    await sleep(TIMING.trusted_for + 1)
    replica.queue.claiming.open()
    await moment()
    assert (replica.pool.started, replica.queue.ends()) == ([], [("a", Then.FRONT)])


async def test_no_run_starts_on_a_lease_that_was_lost_while_its_row_was_read(replica):
    replica.store.reading.hold()
    await replica.wake("a")
    replica.queue.refused.add(replica.queue.tokens["a"])
    await sleep(TIMING.renew)
    replica.store.reading.open()
    await moment()
    assert (replica.pool.started, replica.queue.ends()) == ([], [("a", Then.FRONT)])


async def test_no_run_starts_once_its_reserved_start_has_lapsed(start):
    replica = await start(policies=RATED)
    replica.store.reading.hold()
    await replica.wake("a")
    await sleep(TIMING.start_within)
    replica.store.reading.open()
    await moment()
    [notice] = replica.queue.notices
    assert (replica.pool.started, notice.then) == ([], Then.FRONT)
    assert notice.ticket == replica.queue.tokens["a"]


async def test_a_start_that_was_made_is_confirmed_and_never_given_back(start):
    replica = await start(policies=RATED)
    await replica.wake("a")
    replica.executor_of("a").reply("a", frames.Started)
    await replica.end("a")
    assert [(notice.then, notice.ticket) for notice in replica.queue.notices] == [
        (Then.STARTED, replica.queue.tokens["a"]),
        (Then.DONE, ""),
    ]


async def test_jobs_claimed_ahead_are_given_back_when_a_run_turns_out_slow(replica):
    replica.pool.handler = finish_at_once
    await replica.wake("quick", "slow", "a", "b")
    assert (replica.queue.ready, replica.queue.ends()) == ([], [("quick", Then.DONE)])
    await sleep(PATIENCE_SECONDS)
    assert replica.queue.ends()[1:] == [("a", Then.FRONT), ("b", Then.FRONT)]
    await replica.hint("a", "b")
    assert len(replica.queue.ready) == 2


async def test_a_timeout_is_charged_whatever_the_run_then_returns(start):
    replica = await start(policies={"t": Policy(timeout=10)})
    await replica.wake("a")
    executor = replica.executor_of("a")
    await sleep(10)
    assert executor.signalled == {"a"}
    await replica.end("a")
    write = replica.store.writes["a"]
    assert (write.attempts, write.failure.error_class) == (1, "JobTimeout")
    assert executor.exited.done()


async def test_a_stopped_runs_lease_is_kept_until_its_executor_is_gone(start):
    replica = await start(policies={"t": Policy(timeout=10)})
    await replica.wake("a")
    executor = replica.executor_of("a")
    await sleep(10)
    executor.reply("a", frames.Ended, RAISED)  # One of its threads lives on.
    await sleep(1)
    assert replica.queue.ends() == []
    await sleep(5)
    assert replica.queue.ends() == [("a", Then.BACK)]


async def test_a_crash_is_charged_to_its_run_and_the_slot_goes_on(replica):
    await replica.wake("a", "b")
    await replica.crash("a")
    write = replica.store.writes["a"]
    assert (write.attempts, write.failure.code) == (1, "SIGSEGV")
    assert replica.running == ["b"]


async def test_a_death_before_the_run_was_taken_is_not_charged(replica):
    await replica.wake("a")
    replica.executor_of("a").took_last_run = False
    await replica.crash("a")
    assert (replica.store.writes, replica.queue.ends()) == ({}, [("a", Then.FRONT)])


async def test_the_templates_death_is_not_charged(replica):
    await replica.wake("a")
    replica.pool.template_died.set()
    await replica.crash("a")
    assert (replica.store.writes, replica.queue.ends()) == ({}, [("a", Then.FRONT)])


async def test_a_run_that_another_overtook_counts_no_attempt(replica):
    await replica.wake("a")
    await replica.end("a", None)
    assert (replica.store.writes, replica.queue.ends()) == ({}, [("a", Then.FRONT)])


@pytest.mark.parametrize(
    ("setting", "reason"), [("executor_max_jobs", "jobs"), ("executor_max_memory_mb", "memory")]
)
async def test_a_worn_executor_is_replaced_between_runs(start, setting, reason):
    replica = await start(**{setting: 2})
    await replica.wake(*"abc")
    first = replica.executor_of("a")
    await replica.end("a", grown_bytes=2 * 2**20)
    assert replica.executor_of("b") is first
    await replica.end("b", grown_bytes=2 * 2**20 + 1)
    assert replica.executor_of("c") is not first
    assert [event.reason for event in replica.emitted(ExecutorReplaced)] == [reason]


async def test_failures_in_a_row_bring_a_new_executor_but_only_so_often(replica):
    replica.pool.handler = lambda executor, key: executor.end(key, RAISED)
    await replica.wake(*map(str, range(4 * wear.FAILURES_IN_A_ROW)))
    assert (len(replica.store.writes), len(replica.pool.executors)) == (20, 2)
    await sleep(wear.SECONDS_BETWEEN_REFRESHES)
    await replica.wake("later")
    assert len(replica.pool.executors) == 3


async def test_a_success_ends_a_row_of_failures(replica):
    for number in range(3 * wear.FAILURES_IN_A_ROW):
        await replica.wake(key := str(number))
        if number % wear.FAILURES_IN_A_ROW:
            await replica.end(key, RAISED)
        else:
            await replica.end(key)
    assert len(replica.pool.executors) == 1
