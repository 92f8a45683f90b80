"""Keeps a handler under test away from the `dev` that runs in the same folder."""

import os
from typing import NoReturn

from scribe_worker.client import Client
from scribe_worker.errors import ConfigError
from scribe_worker.settings import _running_dev


class _Refusing(Client):
    async def _ready(self) -> NoReturn:
        raise ConfigError(
            "Under test, job.client won't use the running `dev`, whose worker would run its wakes. "
            "Ask for the pytest fixture `scribe`, or set SURREAL_URL."
        )


def client_class() -> type[Client]:
    would_find_dev = not os.environ.get("SURREAL_URL", "").strip() and _running_dev()
    return _Refusing if would_find_dev else Client
