"""Which job a queue hands out next: priorities, turns, timers and room."""

import asyncio

import pytest

from scribe_worker import Limit
from scribe_worker._model.hints import Place
from scribe_worker._model.registry import Policy
from scribe_worker._queue.protocol import BATCH, NOT_DUE, Room, Then
from scribe_worker.records import JobId
from tests.contracts.queues import A, B, C, Worker, enqueue, jobs, keys, keys_of, pass_time

U = JobId("u", "u")


async def test_the_highest_priority_goes_first_whatever_its_type_or_group(queue):
    await enqueue(queue, A, priority=-100)
    await enqueue(queue, B)
    await enqueue(queue, U, priority=1)
    await enqueue(queue, C, priority=100, group="g")
    assert await Worker(queue).claim() == [C, U, B, A]


async def test_a_hint_with_no_priority_has_its_handlers(queue):
    await enqueue(queue, A, priority=4)
    await enqueue(queue, B, priority=6)
    await enqueue(queue, U)
    assert await Worker(queue, t=Policy(), u=Policy(priority=5)).claim() == [B, U, A]


async def test_of_several_hints_the_highest_priority_wins(queue):
    await enqueue(queue, B, priority=3)
    for priority in (None, 5, 1, None):
        await enqueue(queue, A, priority=priority)
    worker = Worker(queue)
    assert await worker.claim() == [A, B]
    assert worker.last.taken[0].place == Place(5)


async def test_a_handlers_priority_counts_against_a_lower_hint(queue):
    worker = Worker(queue, t=Policy(priority=5))
    await worker.claim(rescan=True)
    await enqueue(queue, B, priority=3)
    await enqueue(queue, A, priority=1)
    await enqueue(queue, A)
    assert await worker.claim() == [A, B]


async def test_a_priority_that_a_handler_no_longer_has_is_forgotten(queue):
    await Worker(queue, t=Policy(priority=5), u=Policy(priority=1)).claim(rescan=True)
    worker = Worker(queue, t=Policy(), u=Policy(priority=1))
    await worker.claim(rescan=True)
    await enqueue(queue, B)
    await enqueue(queue, A, priority=5)
    assert await worker.claim() == [A, B]


@pytest.mark.parametrize("crowd", [{"type": "u"}, {"group": "g"}, {"priority": -1}])
async def test_nobody_waits_behind_a_crowd(queue, crowd):
    place = dict(crowd)
    await enqueue(queue, *jobs("n", 1500, place.pop("type", "t")), **place)
    worker = Worker(queue)
    first, _ = await worker.claim(2)
    await enqueue(queue, A)
    await worker.finish(first)
    assert await worker.claim(1) == [A]


async def test_types_take_turns_and_so_do_each_types_groups(queue):
    await enqueue(queue, *jobs("g", 3), group="g")
    await enqueue(queue, *jobs("h", 2), group="h")
    await enqueue(queue, *jobs("none", 1))
    await enqueue(queue, *jobs("u", 3, "u"))
    assert keys(await Worker(queue).one_by_one()) == "g0 u0 h0 u1 none0 u2 g1 h1 g2"
    assert await keys_of(queue) == []


@pytest.mark.parametrize("rival", [{"type": "u"}, {"group": "g"}])
async def test_the_turn_goes_to_whoever_has_fewest_running(queue, rival):
    await enqueue(queue, *jobs("busy", 9))
    await Worker(queue, "other").claim(3)
    await enqueue(queue, *jobs("new", 9, rival.get("type", "t")), group=rival.get("group", ""))
    assert keys(await Worker(queue).claim(6)) == "new0 new1 new2 busy3 new3 busy4"


async def test_only_a_hint_read_from_the_row_moves_a_job_to_another_group(queue):
    await enqueue(queue, A, B, group="first", priority=2)
    await enqueue(queue, A, group="second")
    await enqueue(queue, B, group="second", exact=True)
    worker = Worker(queue)
    await worker.claim()
    places = {taken.id: taken.place for taken in worker.last.taken}
    assert places == {A: Place(2, "first"), B: Place(2, "second")}
    await worker.finish()
    assert await keys_of(queue) == []


async def test_a_wrong_hint_is_corrected_when_its_lease_ends(queue):
    worker = Worker(queue, t=Policy(group_limit=Limit(running=1, starts=1, per=60)))
    await enqueue(queue, A, priority=50, group="wrong")
    await enqueue(queue, B, group="wrong")
    assert await worker.claim(start=False) == [A]
    await worker.finish(A, then=Then.BACK, place=Place(-1, "right"))
    assert await worker.claim() == [B, A]
    assert worker.last.taken[1].place == Place(-1, "right")


async def test_a_timer_fires_at_its_time_in_its_place(queue):
    worker = Worker(queue)
    await enqueue(queue, A, delay=100, priority=3, group="g")
    assert await worker.claim() == []
    assert 50 < worker.last.retry_in <= 100
    await enqueue(queue, B)
    await pass_time(queue, 100)
    assert await worker.claim() == [A, B]
    assert (worker.last.taken[0].place, worker.last.retry_in) == (Place(3, "g"), None)
    await worker.finish()
    assert await keys_of(queue) == []


async def test_a_hint_makes_a_job_sooner_and_never_later(queue):
    worker = Worker(queue)
    for id, delays in {A: (0, 500), B: (500, 0), C: (500, 100, 900)}.items():
        for delay in delays:
            await enqueue(queue, id, delay=delay)
    assert await worker.one_by_one() == [A, B]
    await pass_time(queue, 100)
    assert await worker.one_by_one() == [C]
    assert await keys_of(queue) == []


async def test_a_delay_at_a_leases_end_yields_to_a_hint_during_it(queue):
    worker = Worker(queue)
    await enqueue(queue, A, B)
    await worker.claim()
    await enqueue(queue, B)
    await worker.finish(then=Then.BACK, delay=100)
    assert await worker.one_by_one() == [B]
    await pass_time(queue, 100)
    assert await worker.one_by_one() == [A]


async def test_an_urgent_timer_goes_first_among_more_than_one_script_fires(queue):
    await enqueue(queue, *jobs("n", BATCH + 200), delay=100)
    await enqueue(queue, A, delay=200, priority=1)
    await pass_time(queue, 200)
    worker = Worker(queue)
    assert (await worker.claim(1), worker.last.retry_in) == ([], 0)
    assert await worker.claim(1) == [A]


async def test_the_bell_rings_for_a_timer_that_is_the_soonest(queue):
    await enqueue(queue, A, delay=500)
    bell = queue.bell()
    await anext(bell)
    await enqueue(queue, B, delay=100)
    assert await asyncio.wait_for(anext(bell), 10) is False
    await bell.aclose()


async def test_a_job_that_is_taken_out_leaves_nothing(queue):
    await enqueue(queue, C, group="lost")
    await Worker(queue).claim()
    await pass_time(queue, 60)
    await Worker(queue).claim(0)
    await enqueue(queue, A, priority=2, group="g")
    await enqueue(queue, B, delay=100, group="h")
    await enqueue(queue, A, B, C, delay=NOT_DUE)
    assert await keys_of(queue) == []


async def test_a_claim_has_a_most_and_says_that_there_is_more(queue):
    await enqueue(queue, *jobs("n", BATCH + 1))
    worker = Worker(queue, t=Policy(per_slot=5000))
    assert (len(await worker.claim(1)), worker.last.more) == (BATCH, True)
    assert (len(await worker.claim(1)), worker.last.more) == (1, False)


@pytest.mark.parametrize(
    ("room", "count"),
    [
        (Room(1), 4),
        (Room(2), 8),
        (Room(0, spare={"t": 3}), 3),
        (Room(1, spare={"t": 1}), 5),
        (Room(0, ahead=5), 0),
        (Room(0, spare={"other": 5}), 0),
    ],
)
async def test_a_shared_type_fills_its_spare_places_and_then_whole_slots(queue, room, count):
    await enqueue(queue, *jobs("g", 10), group="g")
    await enqueue(queue, *jobs("h", 10), group="h")
    worker = Worker(queue, t=Policy(per_slot=4))
    assert (len(await worker.claim(room)), worker.last.more) == (count, True)


async def test_a_shared_types_turn_is_one_slot(queue):
    await enqueue(queue, *jobs("t", 9))
    await enqueue(queue, *jobs("u", 9, "u"))
    assert keys(await Worker(queue, t=Policy(per_slot=3), u=Policy()).claim(2)) == "t0 t1 t2 u0"


async def test_a_shared_slot_takes_no_more_while_another_type_is_next_and_has_no_slot(queue):
    worker = Worker(queue, t=Policy(per_slot=3), u=Policy())
    await enqueue(queue, *jobs("t", 20))
    await worker.claim(1)
    await enqueue(queue, U)
    for _ in range(5):
        if not worker.leases:
            break
        await worker.finish(next(iter(worker.leases)))
        if worker.leases:
            await worker.claim(Room(0, spare={"t": 3 - len(worker.leases)}))
    assert worker.leases == {}
    assert await worker.claim(1) == [U]


async def test_a_limited_type_is_never_claimed_ahead(queue):
    await enqueue(queue, *jobs("t", 5))
    await enqueue(queue, *jobs("u", 5, "u"))
    assert len(await Worker(queue, t=Policy(limit=Limit(running=9))).claim(Room(1, 3))) == 1
    assert len(await Worker(queue, u=Policy()).claim(Room(1, 3))) == 4
