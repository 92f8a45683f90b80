"""What a handler is given and what it returns."""

import asyncio
import threading
from collections.abc import Generator
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec

from scribe_worker._model import validation
from scribe_worker.errors import InvalidJob

P = TypeVar("P")


class Job(msgspec.Struct, Generic[P], frozen=True, kw_only=True):
    """One run's view of a job."""

    type: str
    key: str
    payload: P
    attempts: int  # Failed attempts since the last success.
    realm: str
    generation: str
    now: datetime  # The database's time when the row was read.
    counts: dict[str, int] = {}

    def count(self, **amounts: int) -> None:
        """Add to what this run got through. A run that counts anything is kept in history."""
        for name, amount in amounts.items():
            if not isinstance(amount, int):
                raise InvalidJob("A count must be a whole number.")
            if amount:
                self.counts[name] = self.counts.get(name, 0) + int(amount)


class Next(msgspec.Struct, Generic[P], frozen=True, kw_only=True):
    """Run again after `delay` seconds or `at` a time. With neither, go to the queue's back."""

    delay: float | None = None
    at: datetime | None = None
    payload: P | None = None

    def __post_init__(self) -> None:
        if self.delay is not None:
            validation.check_delay(self.delay)
        if self.at is not None:
            if self.delay is not None:
                raise InvalidJob("Give Next either delay= or at=, not both.")
            validation.check_time(self.at)


class Retry(msgspec.Struct, Generic[P], frozen=True, kw_only=True):
    """Keep this progress, count an attempt and back off."""

    payload: P | None = None


class Park(msgspec.Struct, Generic[P], frozen=True, kw_only=True):
    """Keep the row, never due until it is woken."""

    payload: P | None = None


class Wake(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A request that a job run, no later than `delay` seconds from now."""

    type: str
    key: str
    payload: Any = None
    delay: float = 0
    queue: str | None = None


class Stopped(BaseException):
    """Ends a run whose signal is set. Not an Exception, so `except Exception` lets it through."""


class Signal:
    """Set when a run must stop. Whatever the handler returns after that is discarded."""

    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    def is_set(self) -> bool:
        return self.wait_blocking(0)

    def check(self) -> None:
        """Leave the handler if the signal is set."""
        if self.is_set():
            raise Stopped

    async def wait(self) -> None:
        # Polling works in any loop, a blocking handler's own too, and leaves no waiter behind.
        while not self.is_set():
            await asyncio.sleep(0.05)

    def wait_blocking(self, timeout: float | None = None) -> bool:
        """Sleep until the signal is set or `timeout` seconds pass, and say whether it is set."""
        return self._event.wait(timeout)

    def __await__(self) -> Generator[Any, None, None]:
        return self.wait().__await__()

    def __bool__(self) -> bool:
        return self.is_set()
