"""What a run can change for its whole process, and how it is put back for the next."""

import os
import signal
import sys
from contextlib import suppress
from typing import TextIO

# With O_PATH, it needs no right to list the folder.
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY)


class Surroundings:
    """The working directory, umask, standard streams and alarm, as they are now."""

    def __init__(self) -> None:
        self._directory: int | None = None
        with suppress(OSError):
            self._directory = os.open(".", _FOLDER)
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._stdin = sys.stdin
        self._stdout = sys.stdout
        self._stderr = sys.stderr
        self._copies: list[tuple[int, int]] = []
        for descriptor in (1, 2):
            with suppress(OSError):
                self._copies.append((os.dup(descriptor), descriptor))
        # A timer that is already set belongs to a lifespan, such as a profiler's.
        self._had_timer = any(signal.getitimer(signal.ITIMER_REAL))

    def restore(self) -> None:
        """Raises OSError if a handler has closed descriptors that weren't its own."""
        if not self._had_timer:
            signal.alarm(0)  # It clears `setitimer`'s too.
        if self._directory is not None:
            os.fchdir(self._directory)
        os.umask(self._umask)
        for copy, descriptor in self._copies:
            os.dup2(copy, descriptor)
        sys.stdin = self._stdin
        sys.stdout = self._stdout
        sys.stderr = self._stderr
        # A wrapper that a handler put around a stream's buffer closes that when it is dropped.
        if not _is_usable(self._stdout):
            self._stdout = _reopened(1)
            sys.stdout = self._stdout
        if not _is_usable(self._stderr):
            self._stderr = _reopened(2)
            sys.stderr = self._stderr


def _is_usable(stream: object) -> bool:
    try:
        return not getattr(stream, "closed", False)
    except ValueError:  # Its buffer has been detached.
        return False


def _reopened(descriptor: int) -> TextIO:
    return open(descriptor, "w", buffering=1, errors="backslashreplace", closefd=False)
