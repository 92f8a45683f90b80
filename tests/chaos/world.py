"""The servers, replicas and proxies that faults act on."""

import itertools
import time

import psutil

from tests.support.proxy import Proxy
from tests.support.worker import Lab

LEASE_SECONDS = 3
SETTINGS = {
    "WORKER_CONCURRENCY": 4,
    "WORKER_LEASE_SECONDS": LEASE_SECONDS,
    "WORKER_RENEW_SECONDS": 0.5,
    "WORKER_RETRY_MAX_SECONDS": 1,
    "WORKER_DRAIN_SECONDS": 2,
    "WORKER_EXECUTOR_MAX_JOBS": 1000,
    "WORKER_DISPATCH_RATE": 200,
    "WORKER_LOG_LEVEL": "warning",
}


class Links:
    """One client's way to both servers."""

    def __init__(self, servers):
        self.proxies = Proxy(servers.database.port), Proxy(servers.valkey.port)
        self.environment = {
            "SURREAL_URL": f"ws://127.0.0.1:{self.proxies[0].port}",
            "VALKEY_URL": f"redis://127.0.0.1:{self.proxies[1].port}",
        }


class Replica:
    def __init__(self, world):
        self._world, self.links = world, Links(world.servers)
        self.start()

    def start(self, **settings):
        self.name = str(next(self._world.names))
        self.worker = self._world.lab.start(
            app="tests.chaos.app:app",
            CHAOS_REPLICA=self.name,
            **SETTINGS | self._world.environment | self.links.environment | settings,
        )

    def descriptors(self):
        """How many are sockets, and how many are not."""
        process = psutil.Process(self.worker.pid)
        sockets = len(process.net_connections("tcp"))
        return sockets, process.num_fds() - sockets


class World:
    def __init__(self, directory, servers, environment):
        self.directory, self.servers, self.lab = directory, servers, Lab(directory)
        self.environment = servers.environment | environment | {"RECORD_DIR": directory}
        self.names = itertools.count()
        self.replicas = [Replica(self) for _ in range(3)]
        self.producer_links = Links(servers)
        self.losses = []  # When Valkey lost its data: (from, to).
        self.freezes = []  # (replica's name, from, to).
        self.violations = []

    def lose_data(self, action):
        began = time.monotonic()
        action()
        self.losses.append((began, time.monotonic()))
