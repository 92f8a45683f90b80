"""The faults. Each is a generator that does its harm, yields seconds to wait, and undoes it."""

import signal
import time
from contextlib import suppress

import psutil
from redis import OutOfMemoryError

from tests.chaos.world import LEASE_SECONDS
from tests.support.servers import restart

FAULTS = {}  # Name -> (what it acts on, function). One fault at a time acts on each thing.


def acts_on(kind):
    def register(function):
        FAULTS[function.__name__] = (kind, function)
        return function

    return register


def signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def until_started(replica):
    deadline = time.monotonic() + 30
    while not replica.worker.heartbeat.exists() and time.monotonic() < deadline:
        yield 0.1


@acts_on("replica")
def kill_executor(world, replica, chance):
    executors = replica.worker.children("executor")
    signal_all(chance.sample(executors, min(2, len(executors))), signal.SIGKILL)
    yield 0.2


@acts_on("replica")
def kill_supervisor(world, replica, chance):
    replica.worker.process.kill()
    replica.worker.process.wait()
    replica.start()
    yield from until_started(replica)


@acts_on("replica")
def freeze(world, replica, chance):
    supervisor = psutil.Process(replica.worker.pid)
    processes = [supervisor, *(supervisor.children(recursive=True) * chance.randint(0, 1))]
    began = time.monotonic()
    signal_all(processes, signal.SIGSTOP)
    yield LEASE_SECONDS + chance.uniform(1, 2)
    signal_all(processes, signal.SIGCONT)
    world.freezes.append((replica.name, began, time.monotonic()))
    yield 1


@acts_on("replica")
def roll(world, replica, chance, **settings):
    replica.worker.signal(signal.SIGTERM)
    deadline = time.monotonic() + 30
    while replica.worker.process.poll() is None and time.monotonic() < deadline:
        yield 0.05
    if (code := replica.worker.process.poll()) != 0:
        world.violations.append(f"replica {replica.name} answered SIGTERM with exit code {code}")
        replica.worker.process.kill()
    replica.start(**settings)
    yield from until_started(replica)


@acts_on("replica")
def skew_clock(world, replica, chance):
    yield from roll(
        world, replica, chance, CLOCK_SKEW=chance.choice([-1, 1]) * 10 ** chance.uniform(1, 7)
    )


@acts_on("database")
def kill_database(world, database, chance):
    database.stop(signal.SIGKILL)
    yield chance.uniform(0, 1)
    database.start()
    yield 0.5
    database.wait()
    yield 3


@acts_on("valkey")
def wipe_valkey(world, valkey, chance):
    with world.servers.redis() as client:
        keys = client.keys()
        # All of it, or one key. A key that came and went meanwhile is no harm done.
        one = keys and chance.random() < 0.5
        world.lose_data(lambda: client.delete(chance.choice(keys)) if one else client.flushall())
    yield 2


@acts_on("valkey")
def restart_valkey(world, valkey, chance):
    began = time.monotonic()
    valkey.stop(signal.SIGKILL)
    yield chance.uniform(0, LEASE_SECONDS + 1)
    restart(valkey)
    world.losses.append((began, time.monotonic()))
    yield 2


@acts_on("valkey")
def fill_valkey(world, valkey, chance):
    with world.servers.redis() as client:
        client.config_set("maxmemory", client.info("memory")["used_memory"] + 2**20)
        with suppress(OutOfMemoryError):
            while True:
                client.rpush("junk", "x" * 2**19)
        yield chance.uniform(1, LEASE_SECONDS + 1)
        client.config_set("maxmemory", 0)
        client.delete("junk")


@acts_on("proxy")
def cut(world, proxy, chance):
    proxy.cut()
    yield 0.2


@acts_on("proxy")
def cut_before_reply(world, proxy, chance):
    """The server does the work, and its client never hears."""
    for _ in range(5):
        proxy.cut_reply_to = b""
        yield 0.2
    proxy.cut_reply_to = None


@acts_on("proxy")
def delay(world, proxy, chance):
    proxy.delay = chance.uniform(0.02, 0.7)
    yield chance.uniform(1, 3)
    proxy.delay = 0


@acts_on("proxy")
def partition(world, proxy, chance):
    proxy.silent = True
    yield chance.uniform(1, LEASE_SECONDS + 2)
    proxy.silent = False
    proxy.cut()


def targets(world, kind):
    links = [world.producer_links, *(replica.links for replica in world.replicas)]
    return {
        "replica": world.replicas,
        "database": [world.servers.database],
        "valkey": [world.servers.valkey],
        "proxy": [proxy for each in links for proxy in each.proxies],
    }[kind]
