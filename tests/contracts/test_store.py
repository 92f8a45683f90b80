"""What any JobRepository must do."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from scribe_worker._store.surreal.repository import Cursor, SurrealJobRepository, Write

from scribe_worker import Failure, QueryError, Wake
from scribe_worker._model.wakes import check
from scribe_worker.records import NEVER, JobId

ID = JobId("t", "k")
FAILED = {"delay": 60, "attempts": 1, "last_error": "No.", "failure": Failure(error_class="E")}
OUTCOMES = {
    "retire": {"retire": True},
    "reschedule": {"delay": 60, "payload": b'{"page":2}'},
    "park": {"at": NEVER},
    "failure": FAILED,
}


@pytest.fixture
def store(servers):
    return servers.repository


def wakes(*keys, **options):
    return [check(Wake("t", key, **options), "q") for key in keys or "k"]


async def settle(store, job, **outcome):
    write = Write(id=JobId(job.type, job.key), generation=job.generation, **outcome)
    return await store.settle([write]) == {job.generation}


async def test_concurrent_wakes_make_one_job(store, jobs):
    await asyncio.gather(*(store.wake(wakes()) for _ in range(10)))
    await store.wake(wakes("k", "k"))
    assert await jobs.count_jobs() == 1
    [row] = (await store.read([ID])).due("q")
    assert (row.key, row.attempts, bytes(row.payload)) == ("k", 0, b"{}")


async def test_a_wake_never_makes_a_job_later(store, jobs):
    await store.wake(wakes(delay=100))
    first = await jobs.get(*ID)
    assert first.run_at - first.created_at == timedelta(seconds=100)
    await store.wake(wakes(delay=500))
    second = await jobs.get(*ID)
    assert second.run_at == first.run_at
    assert second.generation != first.generation
    assert (await store.read([ID])).due("q") == []
    await store.wake(wakes())
    assert len((await store.read([ID])).due("q")) == 1


async def test_a_wake_keeps_the_payload_unless_it_brings_one_and_never_moves_queues(store, jobs):
    await store.wake(wakes(payload={"a": 1, "b": 2}))
    await store.wake(wakes(queue="elsewhere"))
    job = await jobs.get(*ID)
    assert (job.payload, job.queue) == ({"a": 1, "b": 2}, "q")
    assert (await store.read([ID])).due("elsewhere") == []
    await store.wake(wakes(payload={"b": None}))
    assert (await jobs.get(*ID)).payload == {"b": None}
    await store.wake(wakes(payload={}))
    assert (await jobs.get(*ID)).payload == {}


async def test_a_wake_ends_backoff_and_leaves_the_failure_for_a_success_to_clear(store, jobs):
    await store.wake(wakes())
    assert await settle(store, await jobs.get(*ID), **FAILED)
    await store.wake(wakes())
    job = await jobs.get(*ID)
    assert (job.attempts, job.last_error, job.failure.error_class) == (1, "No.", "E")
    assert len((await store.read([ID])).due("q")) == 1
    assert await settle(store, job, at=NEVER)
    job = await jobs.get(*ID)
    assert (job.attempts, job.last_error, job.failure, job.parked) == (0, None, None, True)
    await store.wake(wakes())
    assert not (await jobs.get(*ID)).parked


async def test_ensure_creates_and_disturbs_nothing(store, jobs):
    await store.ensure(wakes(payload={"a": 1}))
    await settle(store, await jobs.get(*ID), **FAILED)
    before = await jobs.get(*ID)
    await store.ensure(wakes("k", "new", "new", payload={"a": 2}))
    assert await jobs.get(*ID) == before
    assert before.payload == {"a": 1}
    assert (await jobs.get("t", "new")).payload == {"a": 2}


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("meanwhile", ["wake", "recreate", "completion"])
async def test_a_stale_outcome_never_changes_the_job(store, jobs, outcome, meanwhile):
    await store.wake(wakes())
    ran = await jobs.get(*ID)
    if meanwhile == "recreate":
        assert await settle(store, ran, retire=True)
    if meanwhile == "completion":
        assert await settle(store, ran, delay=5)
    else:
        await store.wake(wakes())
    before = await jobs.get(*ID)
    assert not await settle(store, ran, **OUTCOMES[outcome])
    assert await jobs.get(*ID) == before
    assert await settle(store, before, **OUTCOMES[outcome])
    assert await jobs.get(*ID) != before


@pytest.mark.parametrize("outcome", OUTCOMES)
async def test_an_outcome_never_brings_back_a_deleted_job(store, jobs, outcome):
    await store.wake(wakes())
    ran = await jobs.get(*ID)
    await settle(store, ran, retire=True)
    assert not await settle(store, ran, **OUTCOMES[outcome])
    assert await jobs.count_jobs() == 0


async def test_each_outcome_in_a_batch_is_fenced_by_itself(store, jobs):
    await store.wake(wakes(*"abcd"))
    rows = (await store.read([JobId("t", key) for key in "abcd"])).due("q")
    await store.wake(wakes("b", "d"))
    writes = [
        Write(id=JobId("t", row.key), generation=row.generation, retire=row.key < "c", delay=60)
        for row in rows
    ]
    assert await store.settle(writes) == {rows[0].generation, rows[2].generation}
    assert [job.key for job in (await jobs.list_jobs()).items] == ["b", "c", "d"]
    due = await store.read([JobId("t", key) for key in "abcd"])
    assert [row.key for row in due.due("q")] == ["b", "d"]


async def test_an_outcomes_payload_is_stored_exactly(store, jobs):
    await store.wake(wakes())
    await settle(store, await jobs.get(*ID), payload=b'{"a":2.3394653759894438e24,"b":[null]}')
    assert (await jobs.get(*ID)).payload == {"a": 2.3394653759894438e24, "b": [None]}


async def test_run_at_is_never_written_earlier_than_the_database_clock(store, jobs):
    await store.wake(wakes())
    before = await jobs.get(*ID)
    await settle(store, before, at=datetime(2001, 1, 1, tzinfo=UTC))
    assert (await jobs.get(*ID)).run_at >= before.run_at


async def test_a_rolled_back_transaction_leaves_nothing(store, jobs):
    with pytest.raises(QueryError, match="out of stock"):
        await store.transact("THROW 'out of stock'", {}, wakes())
    assert await jobs.count_jobs() == 0


async def test_a_scan_pages_through_ties_and_keeps_to_its_type_and_queue(store):
    keys = [f"{n:03}" for n in range(25)]
    await store.wake(
        [*wakes(*keys, delay=0.001), check(Wake("u", "x"), "q"), check(Wake("t", "y"), "r")]
    )
    await store.wake(wakes("later", delay=60))
    [first] = await store.scan("q", [Cursor("t", 0)], 10)
    at = first[0][0]
    ties, beyond = await store.scan("q", [Cursor("t", *first[-1]), Cursor("t", at)], 15)
    assert first + ties == [(at, key) for key in keys]
    assert [key for _, key in beyond] == ["later"]


async def test_a_scan_is_in_time_order_whatever_the_fraction_of_a_second(store, jobs):
    micros = [0, 0, 1, 100_000, 100_001, 999_999, 1_000_000, 1_000_001]
    await store.wake(wakes(*map(str, range(len(micros)))))
    start = datetime(2100, 1, 1, tzinfo=UTC)
    for key, offset in enumerate(micros):
        await settle(store, await jobs.get("t", str(key)), at=start + timedelta(0, 0, offset))
    [rows] = await store.scan("q", [Cursor("t", 0)], 100)
    assert [(at - rows[0][0], int(key)) for at, key in rows] == [
        (offset, key) for key, offset in enumerate(micros)
    ]
    assert await store.scan("q", [Cursor("t", rows[0][0])], 1) == [[rows[2]]]


async def test_a_row_edited_by_hand_is_refused_or_passed_over(store, jobs):
    await store.wake(wakes("k", "damaged"))
    edit = "UPDATE background_job:[$realm, 't', 'damaged'] SET "
    for assignment in ("generation = rand::uuid()", "attempts = 'x'", "runAt = 5", "payload = 5"):
        with pytest.raises(QueryError, match="coerce"):
            await jobs.transaction(edit + assignment, {"realm": jobs.realm})
    await jobs.transaction(edit + "queue = NONE", {"realm": jobs.realm})
    assert [row.key for row in (await store.read([JobId("t", "damaged"), ID])).rows] == ["k"]


async def test_realms_never_see_each_other(store, servers, jobs):
    other = SurrealJobRepository(servers.database, f"{jobs.realm}x")
    await other.wake(wakes())
    assert (await store.read([ID])).due("q") == []
    assert await store.scan("q", [Cursor("t", 0)], 10) == [[]]
    assert await jobs.count_jobs() == 0
    assert len((await other.read([ID])).rows) == 1
