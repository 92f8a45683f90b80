"""Keeps a stalled log reader from freezing the supervisor, which would stop renewing leases."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scribe_worker._observe import log

MOST_LINES = 20_000
LINES_A_WRITE = 200
GATHER_SECONDS = 0.005

Entry = bytes | Callable[[], None]  # A line, or a call that passes one through the app's sinks.


class _Buffer:
    def __init__(self) -> None:
        self._entries: deque[Entry] = deque()
        self._dropped = 0
        self._any = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="log", daemon=True)
        self._thread.start()

    def add(self, entry: Entry) -> None:
        if len(self._entries) >= MOST_LINES:
            self._dropped += 1
            return
        self._entries.append(entry)
        if not self._any.is_set():
            self._any.set()

    def close(self) -> bool:
        """Say whether everything was written."""
        self._closing = True
        self._any.set()
        self._thread.join(1)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        while self._entries or not self._closing:
            self._any.wait(None if not self._closing else 0)
            time.sleep(GATHER_SECONDS)
            self._any.clear()
            while self._entries:
                self._write_some()
            if dropped := self._dropped:
                self._dropped = 0
                log.warning("log_lines_dropped", count=dropped)

    def _write_some(self) -> None:
        lines: list[bytes] = []
        while self._entries and len(lines) < LINES_A_WRITE:
            entry = self._entries.popleft()
            if isinstance(entry, bytes):
                lines.append(entry)
            else:
                entry()
        if lines:
            log.write_out(b"".join(lines))


@contextmanager
def buffered() -> Iterator[None]:
    """Starts a thread, so it must come after the template's fork."""
    buffer = _Buffer()
    log.output = buffer.add
    log.defer = buffer.add
    try:
        yield
    finally:
        if buffer.close():
            log.output = log.write_out
            log.defer = log.call_now
