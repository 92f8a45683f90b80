"""The replica's folder of mirrors and scratch directories, shared by its executors.

    mirror-<hash>/    one remote repository; its modification time is its last use
    scratch-<random>/ one `LocalRepository`

Whoever uses a folder holds a shared `flock` on it, and removing it takes the exclusive one. The
kernel drops a dead process's locks, so a kill leaves nothing that blocks another executor.
"""

import asyncio
import errno
import fcntl
import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from scribe_handlers.storage.errors import StorageError
from scribe_worker import ConfigError

_OURS = re.compile(r"(mirror|scratch)-[0-9a-f]{32}")
_SWEEP_SECONDS = 600.0
_LOCK_SECONDS = 1800.0


async def lock(descriptor: int, kind: int) -> None:
    """Take a `flock` without blocking the loop, so that the wait can be cancelled."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(0.02)
    raise StorageError("Another executor has kept a mirror locked for too long", code="ETIMEDOUT")


def scratch_name() -> str:
    """A new name for a folder that the next sweep removes, unless someone holds it."""
    return f"scratch-{secrets.token_hex(16)}"


class Cache:
    def __init__(self, root: Path, idle_seconds: float) -> None:
        self._root = root
        self._idle_seconds = idle_seconds
        self._next_sweep = 0.0

    def mirror_path(self, url: str) -> Path:
        return self._root / f"mirror-{hashlib.sha256(url.encode()).hexdigest()[:32]}"

    @asynccontextmanager
    async def hold(self, folder: Path) -> AsyncIterator[None]:
        """Create `folder` if need be, and keep it from being removed."""
        while True:
            self._create(folder)
            try:
                descriptor = os.open(folder, os.O_RDONLY)
            except FileNotFoundError:
                continue
            try:
                await lock(descriptor, fcntl.LOCK_SH)
                if _is_at(descriptor, folder):  # Or else a sweep got there first.
                    os.utime(descriptor)
                    yield
                    return
            finally:
                os.close(descriptor)

    @asynccontextmanager
    async def scratch(self) -> AsyncIterator[Path]:
        folder = self._root / scratch_name()
        async with self.hold(folder):
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def sweep_if_due(self) -> None:
        """Remove the mirrors that have sat idle, and the scratch that killed executors left."""
        if time.monotonic() < self._next_sweep:
            return
        self._next_sweep = time.monotonic() + min(_SWEEP_SECONDS, self._idle_seconds)
        for folder in self._root.glob("*-*"):
            if not _OURS.fullmatch(folder.name):
                continue
            with suppress(OSError):
                idle = time.time() - folder.stat().st_mtime
                if folder.name.startswith("scratch") or idle > self._idle_seconds:
                    self.remove(folder)

    def remove(self, folder: Path) -> None:
        """Remove `folder`, unless it is in use."""
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_at(descriptor, folder):
                    # Renamed first, so that a kill can't leave half a mirror in place.
                    doomed = folder.rename(self._root / scratch_name())
                    shutil.rmtree(doomed)
            finally:
                os.close(descriptor)

    def _create(self, folder: Path) -> None:
        try:
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"Can't write to {self._root}: set SCRIBE_MIRROR_DIR to a writable folder",
                code=errno.errorcode.get(error.errno or 0),
            ) from None


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
