"""Limits how fast a password can be guessed."""

import time
from collections import deque
from collections.abc import Callable

WINDOW_SECONDS = 60
FROM_ONE_ADDRESS = 5
FROM_ALL_STRANGERS = 30
MOST_KNOWN = 100


class Guesses:
    """An address that has had the password right is not kept out by strangers' guesses."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._wrong: deque[tuple[float, str]] = deque()
        self._known: deque[str] = deque(maxlen=MOST_KNOWN)

    def wait_for(self, address: str) -> float:
        """The seconds until this address may try, or 0."""
        start = self._clock() - WINDOW_SECONDS
        own = [at for at, each in self._wrong if at > start and each == address]
        if len(own) >= FROM_ONE_ADDRESS:
            return own[0] - start
        everyones = [at for at, _ in self._wrong if at > start]
        if len(everyones) >= FROM_ALL_STRANGERS and address not in self._known:
            return everyones[-FROM_ALL_STRANGERS] - start
        return 0

    def note_wrong(self, address: str) -> None:
        now = self._clock()
        self._wrong.append((now, address))
        while self._wrong[0][0] <= now - WINDOW_SECONDS:
            self._wrong.popleft()

    def note_right(self, address: str) -> None:
        if address not in self._known:
            self._known.append(address)
