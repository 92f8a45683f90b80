"""A reading that all tabs share, repeated only when asked for and after a rest."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

from scribe_worker._model import failure
from scribe_worker.errors import PublicError

T = TypeVar("T")

PATIENCE_SECONDS = 0.75  # How long a page waits for a reading before it does without.
LEAST_REST_SECONDS = 1.5
REST_FACTOR = 20  # So a reading takes under a twentieth of a server's time.
LONGEST_REST_AFTER_ERROR = 60
OVERDUE_SECONDS = 5


class Seen(NamedTuple, Generic[T]):
    value: T | None  # The last one that was read, if any.
    age: float
    problem: str | None  # Why there is no newer one.


def explain(error: Exception) -> str:
    """Only a public error's own words are safe to show."""
    if isinstance(error, PublicError):
        return str(error)
    return f"The dashboard met {failure.summary(failure.describe(error))}."


class Shared(Generic[T]):
    """`prepare` is not timed. `rivals` counts the readings that divide one share of the time.

    `longest_rest` is for readings whose work is bounded, and which are slow only behind others.
    """

    def __init__(
        self,
        read: Callable[[], Awaitable[T]],
        prepare: Callable[[], Awaitable[object]],
        rivals: Callable[[], int] = lambda: 1,
        *,
        longest_rest: float = math.inf,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._read = read
        self._prepare = prepare
        self._rivals = rivals
        self._longest_rest = longest_rest
        self._clock = clock
        self._value: T | None = None
        self._error: Exception | None = None
        self._task: asyncio.Task[None] | None = None
        self._began = 0.0
        self._read_at = 0.0
        self._cost = 0.0
        self._rest_until = 0.0
        self._outdated = False
        self.asked_at = clock()

    async def glance(self, extra_seconds: float = 0) -> Seen[T]:
        """The latest value, without waiting long for a newer one."""
        task = self._start_if_due()
        patience = self._began + PATIENCE_SECONDS + extra_seconds - self._clock()
        if task is not None and patience > 0:
            await asyncio.wait([task], timeout=patience)
        now = self._clock()
        problem = None if self._error is None else explain(self._error)
        overdue = self._task is not None and now - self._began > OVERDUE_SECONDS + 3 * self._cost
        if problem is None and overdue and self._value is not None:
            problem = "A server is slow to answer."
        return Seen(self._value, now - self._read_at, problem)

    async def settled(self) -> T:
        """Wait for a reading that is due, and raise what it raised."""
        if task := self._start_if_due():
            await asyncio.wait([task])
        if self._error is not None:
            raise self._error.with_traceback(None)
        assert self._value is not None
        return self._value

    def outdate(self) -> None:
        """Something has changed, so skip the rest."""
        self._outdated = True

    def cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _start_if_due(self) -> asyncio.Task[None] | None:
        self.asked_at = self._clock()
        if self._task is None and (self._outdated or self.asked_at >= self._rest_until):
            self._outdated = False
            self._began = self.asked_at
            self._task = asyncio.create_task(self._refresh())
        return self._task

    async def _refresh(self) -> None:
        began = None
        try:
            await self._prepare()
            began = self._clock()
            self._value = await self._read()
            self._error = None
            self._read_at = self._clock()
            self._cost = self._read_at - began
        except Exception as error:
            self._error = error
        spent = 0 if began is None else self._clock() - began
        self._rest_until = self._clock() + self._rest_after(spent)
        self._task = None

    def _rest_after(self, spent: float) -> float:
        rest = min(spent * REST_FACTOR * self._rivals(), self._longest_rest)
        if self._error is not None:  # It may have been too much work, or a server may be back soon.
            rest = min(rest, LONGEST_REST_AFTER_ERROR)
        return max(rest, LEAST_REST_SECONDS)
