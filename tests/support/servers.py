"""The real servers that tests run on."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from argon2 import PasswordHasher
from redis import Redis

from scribe_worker._local.servers import LocalServers
from scribe_worker._store.surreal import connection
from scribe_worker.settings import Settings


def cheap_hash(password):
    """A sign-in at SurrealDB's own Argon2 cost takes 70 ms, and seconds on an unoptimised build."""
    return PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash(password)


def query(environment, sql):
    """Run SurrealQL as the environment's user, from blocking or async code."""
    settings = Settings.load(**{name.lower(): value for name, value in environment.items()})

    async def run():
        database = connection.Database(settings)
        try:
            return await database.query(sql)
        finally:
            await database.close()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, run()).result()


class TestServers(LocalServers):
    """The local servers, with a `surreal` binary on RocksDB as the database if one is given."""

    __test__ = False

    def __init__(self, directory, surreal=None):
        super().__init__(directory)
        self._surreal = surreal
        if surreal:
            self.database.command = [
                *("env", "-u", "SURREAL_USER"),  # The server would want a password with it.
                *(surreal, "start", "--no-banner", "--log", "warn"),
                *("--bind", f"127.0.0.1:{self.database.port}"),
                f"rocksdb://{self.directory}/rocksdb",
            ]
            self.database.environment = {
                "SURREAL_RUNTIME_STACK_SIZE": str(64 * 2**20),  # Unoptimised frames are large.
                "SURREAL_UNAUTHENTICATED": "true",
                "SURREAL_ONLINE_VERSION_CHECK": "false",
            }

    @contextmanager
    def running(self):
        with super().running():
            password = Path(self.environment["SURREAL_PASSWORD_FILE"]).read_text()
            define = (
                f"DEFINE USER OVERWRITE root ON ROOT PASSHASH '{cheap_hash(password)}' ROLES OWNER"
            )
            if self._surreal:
                self._as_anyone(define)
            else:
                query(self.environment, define)
            yield self

    def _as_anyone(self, sql):
        from surrealdb import Surreal

        with Surreal(self.environment["SURREAL_URL"]) as database:
            assert database.query_raw(sql)["result"][0]["status"] == "OK"
        self.database.stop()
        del self.database.environment["SURREAL_UNAUTHENTICATED"]
        restart(self.database)

    def redis(self):
        return redis(self.environment)


def redis(environment=os.environ):
    password = Path(environment["VALKEY_PASSWORD_FILE"]).read_text()
    return Redis.from_url(environment["VALKEY_URL"], password=password, decode_responses=True)


def restart(server):
    server.start()
    server.wait()
