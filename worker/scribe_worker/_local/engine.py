"""SurrealDB's embedded engine, kept from acknowledging a write that a kill would lose."""

import os
import re
import time
from contextlib import suppress

import cbor2

# The blocking class: the async one never flushes its memtable, and hangs after about 2 GiB.
from surrealdb_embedded import SyncEmbeddedDB

REOPEN_SECONDS = 0.5
_OS_ERROR = re.compile(r"\(os error (\d+)\)")  # The engine gives an errno in no other form.


class DiskFailure(OSError):
    """The engine could not write. It has been closed, and its sessions are gone."""


class Engine:
    """The database in the current directory.

    A failed write leaves a torn record in the engine's log. The engine would go on appending, but
    recovery stops at the tear. So it is closed at once, and a later request opens it again.
    """

    def __init__(self) -> None:
        self._open: SyncEmbeddedDB | None = _opened()
        self._errno = 0
        self._reopen_at = 0.0

    def execute(self, request: bytes) -> bytes:
        reply: bytes = (self._open or self._reopen()).execute(request)
        if number := _failed_write(reply):
            self._errno = number
            self.close()
            raise DiskFailure(number, os.strerror(number))
        return reply

    def close(self) -> None:
        engine = self._open
        self._open = None
        if engine is not None:
            with suppress(RuntimeError):  # Every commit is in the log, even if a flush fails.
                engine.close()

    def _reopen(self) -> SyncEmbeddedDB:
        if time.monotonic() >= self._reopen_at:
            with suppress(RuntimeError, DiskFailure):
                self._open = _opened()
                return self._open
            self._reopen_at = time.monotonic() + REOPEN_SECONDS
        raise DiskFailure(self._errno, os.strerror(self._errno))


def _opened() -> SyncEmbeddedDB:
    """Open it twice: an engine that has just repaired its log loses later writes at a kill."""
    try:
        repairing = SyncEmbeddedDB("surrealkv://surrealkv")
        repairing.connect()
        repairing.close()
        engine = SyncEmbeddedDB("surrealkv://surrealkv")
        engine.connect()
    except RuntimeError as error:
        if number := _errno_in(str(error)):
            raise DiskFailure(number, os.strerror(number)) from None
        raise
    return engine


def _failed_write(reply: bytes) -> int:
    """The errno of a write that failed, or 0."""
    if b"(os error " not in reply:
        return 0
    decoded = cbor2.loads(reply)
    results = decoded.get("result")
    # Only errors in the engine's own words count. The others may quote a user's data.
    if "error" in decoded and decoded["error"].get("kind") in ("Query", "Internal"):
        return _errno_in(decoded["error"]["message"])
    for statement in results if isinstance(results, list) else ():
        failed = isinstance(statement, dict) and statement.get("details") == {"kind": "NotExecuted"}
        if failed and (number := _errno_in(str(statement.get("result")))):
            return number
    return 0


def _errno_in(message: str) -> int:
    match = _OS_ERROR.search(message)
    return int(match[1]) if match else 0
