"""The lease keeper: a run is stopped before anyone else may start its job."""

from asyncio import sleep

import pytest

from scribe_worker._observe.events import LeaseLost
from scribe_worker._queue.protocol import QueueUnavailable, Then
from tests.supervisor.replica import TIMING, moment

DOWN = QueueUnavailable("Down.")


async def test_a_long_run_keeps_its_lease_by_renewing_it(replica):
    await replica.wake("a")
    await sleep(10 * TIMING.renew)
    assert replica.queue.renewals == [("a", replica.queue.tokens["a"])] * 10
    await replica.end("a")
    await sleep(TIMING.lease)
    assert len(replica.queue.renewals) == 10
    assert replica.queue.ends() == [("a", Then.DONE)]


async def test_a_short_outage_of_the_queue_stops_no_run(replica):
    await replica.wake("a")
    replica.queue.renewing.error = DOWN
    await sleep(TIMING.trusted_for - 2)
    replica.queue.renewing.open()
    await sleep(2 * TIMING.lease)
    assert replica.executor_of("a").signalled == set()


async def test_a_run_is_signalled_and_then_killed_while_a_renewal_hangs(replica):
    await replica.wake("a")
    executor = replica.executor_of("a")
    replica.queue.renewing.hold()
    await sleep(TIMING.trusted_for - 0.5)
    assert executor.signalled == set()
    await sleep(1)
    assert (executor.signalled, executor.exited.done()) == ({"a"}, False)
    await sleep(TIMING.grace)
    assert executor.exited.done()
    assert [event.reason for event in replica.emitted(LeaseLost)] == ["unproven"]
    assert (replica.store.writes, replica.queue.ends()) == ({}, [("a", Then.FRONT)])


async def test_a_slow_renewal_proves_only_the_time_at_which_it_was_sent(replica):
    await replica.wake("a")
    replica.queue.renewing.hold()
    await sleep(TIMING.renew + 10)
    replica.queue.renewing.open()
    replica.queue.renewing.hold()  # Only the one that waits gets through.
    await sleep(TIMING.trusted_for - 10 + 0.5)
    assert replica.executor_of("a").signalled == {"a"}


async def test_a_run_whose_lease_another_has_taken_is_stopped_and_its_outcome_dropped(replica):
    await replica.wake("a")
    replica.queue.refused.add(replica.queue.tokens["a"])
    await sleep(TIMING.renew)
    assert replica.executor_of("a").signalled == {"a"}
    await replica.end("a")
    assert [event.reason for event in replica.emitted(LeaseLost)] == ["taken"]
    assert replica.store.writes == {}


async def test_a_job_that_is_claimed_again_while_it_runs_has_one_run_and_then_returns(start):
    replica = await start(concurrency=2)
    await replica.wake("a")
    await replica.hint("a")  # The queue has lost its data.
    assert replica.pool.started == ["a"]
    await replica.end("a")
    [notice] = replica.queue.notices
    assert (notice.then, notice.token) == (Then.BACK, replica.queue.tokens["a"])


async def test_a_renewals_reply_about_a_replaced_token_is_ignored(start):
    replica = await start(concurrency=2)
    await replica.wake("a")
    replica.queue.renewing.hold()
    await sleep(TIMING.renew)
    replica.queue.refused.add(replica.queue.tokens["a"])
    await replica.hint("a")
    replica.queue.renewing.open()
    await sleep(TIMING.lease)
    assert replica.emitted(LeaseLost) == []
    assert replica.queue.renewals[-1] == ("a", replica.queue.tokens["a"])


async def test_a_lease_that_a_renewal_retook_after_it_finished_is_released(replica):
    await replica.wake("a")
    replica.queue.renewing.hold()
    await sleep(TIMING.renew)
    await replica.end("a")
    assert replica.queue.told("a") == [Then.DONE]
    replica.queue.renewing.open()
    await moment()
    assert replica.queue.told("a") == [Then.DONE, Then.BACK]


async def test_a_crashed_runs_lease_is_left_to_expire_even_if_a_renewal_was_under_way(replica):
    await replica.wake("a")
    replica.queue.renewing.hold()
    await sleep(TIMING.renew)
    await replica.crash("a")
    replica.queue.renewing.open()
    await sleep(TIMING.lease)
    assert replica.queue.told("a") == [Then.CRASHED]
    assert len(replica.queue.renewals) == 1


async def test_a_leases_end_is_sent_again_until_the_queue_hears_it(replica):
    await replica.wake("a")
    replica.queue.notifying.error = DOWN
    await replica.end("a")
    await sleep(5)
    replica.queue.notifying.open()
    await sleep(2)
    assert replica.queue.ends() == [("a", Then.DONE)]


@pytest.mark.parametrize(("late", "ends"), [(2, [("a", Then.DONE)]), (602, [])])
async def test_the_end_of_an_expired_lease_is_still_sent_but_not_for_ever(replica, late, ends):
    await replica.wake("a")
    replica.queue.notifying.error = DOWN
    await replica.end("a")
    await sleep(TIMING.lease + late)
    replica.queue.notifying.open()
    await sleep(2)
    assert replica.queue.ends() == ends
