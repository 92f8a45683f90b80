"""A replica's own file in a textfile collector's folder, locked for as long as it lives."""

import fcntl
import itertools
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import IO

# The pipe to this closes however the worker dies, and a collector serves any file that it finds.
_JANITOR = 'trap "" INT TERM HUP; read _; rm -f -- "$0"'


class MetricsFile:
    """Replicas that are given one path take worker.prom, worker.2.prom and so on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._first = path
        self._locked: IO[bytes] | None = None
        self._janitor: subprocess.Popen[bytes] | None = None

    def claim(self) -> None:
        """Move to the first name that no other live replica has. Call it before each `write`."""
        for number in itertools.count(1):
            path = self._numbered(number)
            if path == self.path and self._is_ours():
                break
            if locked := _lock(path):
                self.remove()
                self.path = path
                self._locked = locked
                self._start_janitor()
                break
        self._remove_abandoned()

    def write(self, content: bytes) -> None:
        """Replace the file atomically, with one that is locked already."""
        draft = self.path.with_name(f".{self.path.name}.tmp")
        file = draft.open("wb", buffering=0)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.write_bytes(content)
            draft.replace(self.path)
        except OSError:
            file.close()
            draft.unlink(missing_ok=True)
            raise
        self._unlock()
        self._locked = file

    def remove(self) -> None:
        if self._janitor is not None:
            self._janitor.kill()
            self._janitor.communicate()
            self._janitor = None
        if self._is_ours():
            self.path.unlink()
        self._unlock()

    def _numbered(self, number: int) -> Path:
        return self._first if number == 1 else self._first.with_stem(f"{self._first.stem}.{number}")

    def _is_ours(self) -> bool:
        return self._locked is not None and _is_at(self._locked, self.path)

    def _unlock(self) -> None:
        if self._locked is not None:
            self._locked.close()
            self._locked = None

    def _start_janitor(self) -> None:
        with suppress(OSError):  # Without a shell, the file's timestamps still show its age.
            self._janitor = subprocess.Popen(
                ["/bin/sh", "-c", _JANITOR, self.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                start_new_session=True,
            )

    def _remove_abandoned(self) -> None:
        """A container that is killed takes its janitor with it."""
        numbered = rf"{re.escape(self._first.stem)}\.\d+{re.escape(self._first.suffix)}"
        with suppress(OSError):
            for path in self._first.parent.iterdir():
                if re.fullmatch(numbered, path.name) and (locked := _lock(path)):
                    with locked:
                        path.unlink()


def _lock(path: Path) -> IO[bytes] | None:
    """Lock a file, creating it if need be. None if a live replica has it."""
    file = os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT, 0o666), "rb")
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_at(file, path):  # Or else its owner has just replaced it.
            return file
    file.close()
    return None


def _is_at(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
