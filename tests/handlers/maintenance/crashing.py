"""The built-in app, whose executor is killed just before or after each store's first removal."""

import os
import signal
from pathlib import Path

from scribe_handlers import app
from scribe_handlers.maintenance import stores

__all__ = ["app"]


def die_once(name):
    if not (marker := Path(os.environ["RECORD_DIR"], f"killed-{name}")).exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def make_deadly(store, moment):
    real = store.remove

    async def remove(*arguments):
        if moment == "before":
            die_once(store.__name__)
        removed = await real(*arguments)
        die_once(store.__name__)
        return removed

    store.remove = remove


make_deadly(stores._Jobs, "after")
make_deadly(stores._Table, "before")
make_deadly(stores._Thumbnails, "after")
