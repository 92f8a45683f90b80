"""Short ways to speak to a queue."""

import msgspec

from scribe_worker._model.hints import Hint, Place
from scribe_worker._model.registry import Policy
from scribe_worker._queue.protocol import Notice, Room, Terms, Then
from scribe_worker._queue.valkey.connection import Script
from scribe_worker.records import JobId

A, B, C = (JobId("t", key) for key in "abc")
PLAIN = {"t": Policy(), "u": Policy()}


async def enqueue(queue, *ids, priority=None, group="", delay=0, exact=False):
    hints = [Hint(id, Place(priority, group), delay) for id in ids]
    return await queue.enqueue(hints, exact=exact)


async def claimed(queue, token="one", seconds=60, most=10, policies=PLAIN, room=None, **options):
    return await queue.claim(Terms(policies, seconds, 60), token, room or Room(most), **options)


async def claim(*arguments, **options):
    return ids_of(await claimed(*arguments, **options))


def ids_of(found):
    return [taken.id for taken in found.taken]


async def finish(queue, *ids, token="one", then=Then.DONE, **fields):
    return await queue.notify([Notice(id, token, then, **fields) for id in ids])


async def renew(queue, id, token="one", seconds=60, priority=None, group=""):
    [kept] = await queue.renew([(id, token, Place(priority, group))], seconds)
    return kept


async def lua(queue, source, *arguments):
    keys = [f"{queue.prefix}leases"]
    return await queue._valkey.run(Script(source), keys, [queue.prefix, *arguments])


async def keys_of(queue):
    found = await lua(queue, "return redis.call('KEYS', ARGV[1] .. '*')")
    return sorted(key.decode().removeprefix(queue.prefix) for key in found)


async def lose(queue, *names):
    source = (
        "for _, name in ipairs(cjson.decode(ARGV[2])) do redis.call('DEL', ARGV[1] .. name) end"
    )
    await lua(queue, source, msgspec.json.encode(names))
