"""Keeps a stalled log reader from freezing the supervisor, which would stop renewing leases."""

import select
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from loguru import logger

from scribe_worker._observe import log

MOST_LINES = 20_000
GATHER_SECONDS = 0.005


class _Buffer:
    def __init__(self) -> None:
        self._lines: deque[bytes] = deque()
        self._dropped = 0
        self._any = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def add(self, line: bytes) -> None:
        if len(self._lines) >= MOST_LINES:
            self._dropped += 1
            return
        self._lines.append(line)
        if not self._any.is_set():
            self._any.set()

    def close(self) -> bool:
        """Say whether everything was written."""
        self._closing = True
        self._any.set()
        self._thread.join(1)
        return not self._thread.is_alive()

    def _write(self) -> None:
        while self._lines or not self._closing:
            self._any.wait()
            time.sleep(GATHER_SECONDS)
            if not self._closing:
                self._any.clear()
            while self._lines:
                # Executors share the pipe, and only this much is written without interleaving.
                chunk = self._lines.popleft()
                while self._lines and len(chunk) + len(self._lines[0]) <= select.PIPE_BUF:
                    chunk += self._lines.popleft()
                with suppress(OSError):
                    log.write_out(chunk)
            if dropped := self._dropped:
                self._dropped = 0
                logger.warning("log_lines_dropped", count=dropped)


@contextmanager
def buffered() -> Iterator[None]:
    """Starts a thread, so it must come after the template's fork."""
    buffer = _Buffer()
    log.output = buffer.add
    try:
        yield
    finally:
        if buffer.close():
            log.output = log.write_out
