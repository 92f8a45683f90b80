"""The database client that the handlers in one executor share."""

import os
from functools import lru_cache

from scribe_worker import Client, connect


def shared_client() -> Client:
    """This process's client. Call it inside a handler, and leave it open."""
    prefixes = ("SURREAL_", "VALKEY_", "WORKER_")
    return _client(tuple(item for item in os.environ.items() if item[0].startswith(prefixes)))


@lru_cache(maxsize=1)
def _client(settings: tuple[tuple[str, str], ...]) -> Client:
    """The argument is only the cache's key: tests change realms within one process."""
    return connect()
