"""What any JobQueue must do, on each way of deploying Valkey."""

import asyncio
import uuid

import pytest
from redis.crc import key_slot

from scribe_worker._queue.valkey.connection import Script, Valkey
from scribe_worker._queue.valkey.queue import ValkeyJobQueue
from scribe_worker.records import JobId
from scribe_worker.settings import Settings
from tests.support.valkey import DEPLOYMENTS
from tests.support.worker import eventually

A, B, C = (JobId("t", key) for key in "abc")
HEAVY = [
    pytest.param(name, marks=[pytest.mark.heavy, pytest.mark.xdist_group(name)])
    for name in DEPLOYMENTS
]


@pytest.fixture(scope="module", params=["local", *HEAVY])
def deployment(request, scribe_servers, tmp_path_factory):
    if request.param == "local":
        yield scribe_servers
    else:
        with DEPLOYMENTS[request.param](tmp_path_factory.mktemp("valkey")) as environment:
            yield environment


@pytest.fixture
async def queue(deployment):
    given = {name.lower(): value for name, value in deployment.items() if "VALKEY" in name}
    settings = Settings.load(realm=uuid.uuid4().hex, **given)
    valkey = Valkey(settings)
    yield ValkeyJobQueue(valkey, settings, "q")
    await valkey.close()


async def claim(queue, token="one", seconds=60, most=10):
    return (await queue.claim(["t"], token, seconds, most)).ids


async def lua(queue, source):
    return await queue._valkey.run(Script(source), [f"{queue.prefix}leases"], [queue.prefix])


async def test_concurrent_enqueues_and_claims_hand_out_each_job_once(queue):
    ids = [JobId("t", str(number)) for number in range(200)]
    assert sum(await asyncio.gather(*(queue.enqueue(ids) for _ in range(5)))) == 200
    claims = await asyncio.gather(*(claim(queue, f"w{n}", most=7) for n in range(40)))
    assert sorted(id for each in claims for id in each) == sorted(ids)


async def test_jobs_are_claimed_in_order_across_the_known_types_only(queue):
    order = [JobId("u", "2"), JobId("unknown", "x"), JobId("t", "9"), JobId("u", "1"), A]
    for id in order:
        await queue.enqueue([id])
    first = await queue.claim(["t", "u"], "one", 60, 3)
    assert (first.ids, first.more) == ([order[0], order[2], order[3]], True)
    rest = await queue.claim(["t", "u"], "one", 60, 3)
    assert (rest.ids, rest.more) == ([A], False)
    assert (await queue.claim(["unknown"], "two", 60, 3)).ids == [order[1]]


async def test_any_text_is_a_key(queue):
    ids = [JobId("t", key) for key in ("", " ", "a b", "{x}", "\0\n", "é😀", "%s']]--")]
    await queue.enqueue(ids)
    assert await claim(queue) == ids
    assert await queue.finish([(id, "one", "done") for id in ids]) == len(ids)


async def test_a_job_enqueued_while_leased_waits_and_then_returns_once(queue):
    await queue.enqueue([A])
    await claim(queue)
    assert await queue.enqueue([A, A]) == 0
    assert await claim(queue, "two") == []
    await queue.finish([(A, "one", "done")])
    assert await claim(queue, "two") == [A]
    await queue.finish([(A, "two", "done")])
    assert await claim(queue) == []


async def test_a_finished_job_goes_where_it_is_sent(queue):
    await queue.enqueue([A, B, C])
    await claim(queue, most=2)
    await queue.finish([(A, "one", "back"), (B, "one", "front")])
    assert await claim(queue) == [B, C, A]


async def test_an_expired_lease_is_recovered_and_its_stale_owner_is_fenced(queue):
    await queue.enqueue([A])
    await claim(queue, "old", seconds=0.05)

    async def recovered():
        found = await queue.claim(["t"], "new", 60, 1)
        return found.ids and found

    assert (await eventually(recovered))[:2] == ([A], [A])
    assert await queue.renew([(A, "old")], 60) == [False]
    assert await queue.finish([(A, "old", then) for then in ("done", "back", "front")]) == 0
    assert await claim(queue, "third") == []
    assert await queue.finish([(A, "new", "done")]) == 1


async def test_renewal_outlasts_the_first_expiry(queue):
    await queue.enqueue([A, B])
    await claim(queue, seconds=0.05)
    assert await queue.renew([(A, "one")], 60) == [True]
    assert await eventually(lambda: claim(queue, "two")) == [B]


@pytest.mark.parametrize("lost", ["leases", "owners", "again", "ready:t", "leases owners again"])
async def test_any_key_may_vanish_and_renewal_retakes_the_lease(queue, lost):
    await queue.enqueue([A, B])
    await claim(queue, most=1)
    await queue.enqueue([A])
    for name in lost.split():
        await lua(queue, f"redis.call('DEL', ARGV[1] .. '{name}')")
    await queue.enqueue([A, B])  # As the dispatcher would.
    assert await queue.renew([(A, "one")], 60) == [True]
    assert await claim(queue, "two") == [B]
    assert await queue.finish([(A, "one", "done"), (B, "two", "done")]) == 2
    assert await claim(queue) == [A]
    await queue.finish([(A, "one", "done")])
    assert await lua(queue, "return redis.call('KEYS', ARGV[1] .. '*')") == []


async def test_a_lease_whose_owner_has_vanished_can_be_finished(queue):
    await queue.enqueue([A])
    await claim(queue)
    await lua(queue, "redis.call('DEL', ARGV[1] .. 'owners')")
    await queue.finish([(A, "one", "done")])
    await queue.enqueue([A])
    assert await claim(queue) == [A]


async def test_all_of_a_queues_keys_share_one_slot(queue):
    await queue.enqueue([A, B, JobId("u", "{x}")])
    await claim(queue, most=1)
    await queue.enqueue([A])
    keys = await lua(queue, "return redis.call('KEYS', ARGV[1] .. '*')")
    assert len(keys) == 5
    assert len({key_slot(key) for key in keys}) == 1


async def test_the_bell_rings_for_new_work(queue):
    bell = queue.bell()
    await anext(bell)
    await queue.enqueue([A])
    await asyncio.wait_for(anext(bell), 10)  # Sooner than the keep-alive ping.
    assert await claim(queue) == [A]
    await bell.aclose()
