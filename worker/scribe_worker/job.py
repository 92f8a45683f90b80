"""What a handler is given and what it returns."""

import asyncio
import builtins
import threading
from collections.abc import Coroutine, Generator, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import msgspec

from scribe_worker._model import validation
from scribe_worker.errors import InvalidJob
from scribe_worker.job_type import TypeName

if TYPE_CHECKING:
    from scribe_worker._executor.run_context import BlockingJob, RunContext
    from scribe_worker.client import Client

P = TypeVar("P")
R = TypeVar("R")
T = TypeVar("T")

ChildState = Literal["done", "parked", "dead", "cancelled", "pending"]


class Wake(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A request that a job run. The options are those of `Client.wake`."""

    type: TypeName
    key: str
    payload: Any = None
    delay: float = 0
    queue: str | None = None
    priority: int | None = None
    group: str | None = None
    at: datetime | None = None
    postpone: bool = False
    max_delay: float | None = None


class Child(msgspec.Struct, frozen=True, kw_only=True):
    """How one of the jobs that a `Wait` woke has ended."""

    type: str
    key: str
    state: ChildState
    result: Any = None


class Job(msgspec.Struct, Generic[P], frozen=True, kw_only=True, dict=True):
    """One run's view of a job."""

    type: str
    key: str
    payload: P
    attempts: int  # Failed attempts since the last success.
    realm: str
    generation: str
    now: datetime  # The database's time when the row was read.
    counts: dict[str, int] = {}
    group: str = ""

    @property
    def client(self) -> "Client":
        """The executor's own client. Leave it open."""
        return self._run.client

    @property
    def resources(self) -> Mapping[str, Any]:
        """What the app's lifespans yielded."""
        return self._run.process.resources

    @property
    def blocking(self) -> "BlockingJob":
        """`client`, `load`, `save` and `children`, for a handler that can't await."""
        return self._run.blocking

    def count(self, **amounts: int) -> None:
        """Add to what this run got through. A run that counts anything is kept in history."""
        for name, amount in amounts.items():
            if not isinstance(amount, int):
                raise InvalidJob("A count must be a whole number.")
            if amount:
                self.counts[name] = self.counts.get(name, 0) + int(amount)

    def progress(self, done: float, total: float | None = None) -> None:
        """Say how far the job has got. It is cheap, and never fails the run."""
        self._run.progress(done, total)

    def load(self, type: builtins.type[T]) -> Coroutine[Any, Any, T | None]:
        """What this pass last saved, or None."""
        run = self._run

        async def load() -> T | None:
            return run.load(type)

        return run.unawaited.watch("job.load", load)

    def save(
        self,
        value: object,
        sql: str = "",
        variables: Mapping[str, Any] | None = None,
        wakes: Iterable[Wake] = (),
    ) -> Coroutine[Any, Any, None]:
        """Commit a value, your statements and the wakes together, once in a pass.

        If another run has saved first, this one ends here, and no attempt is counted.
        """
        run = self._run
        arguments = (run.process.client, value, sql, variables, wakes)
        return run.unawaited.watch("job.save", run.save, *arguments)

    def children(self) -> Coroutine[Any, Any, list[Child] | None]:
        """How the wakes of this pass's last `Wait` have ended, or None before its first."""
        run = self._run
        return run.unawaited.watch("job.children", run.children, run.process.client)

    @property
    def _run(self) -> "RunContext":
        # Outside the fields, so that a Job still prints, compares and encodes as plain data.
        context: RunContext | None = self.__dict__.get("run")
        if context is None:
            raise InvalidJob("This Job belongs to no run; use scribe_worker.testing.run_handler.")
        return context


class Done(msgspec.Struct, Generic[R], frozen=True):
    """Finish, and keep a result for `jobs.result` and for waiting parents."""

    result: R


class Next(msgspec.Struct, Generic[P], frozen=True, kw_only=True):
    """Run again after `delay` seconds or `at` a time. With neither, go to the queue's back.

    With `new_pass`, the next run starts afresh: what `save` kept is forgotten.
    """

    delay: float | None = None
    at: datetime | None = None
    payload: P | None = None
    new_pass: bool = False

    def __post_init__(self) -> None:
        if self.delay is not None:
            validation.check_delay(self.delay)
        if self.at is not None:
            if self.delay is not None:
                raise InvalidJob("Give Next either delay= or at=, not both.")
            validation.check_time(self.at)


class Retry(msgspec.Struct, Generic[P], frozen=True, kw_only=True):
    """Count an attempt, and try again after `delay` seconds, or else after the backoff."""

    payload: P | None = None
    delay: float | None = None

    def __post_init__(self) -> None:
        if self.delay is not None:
            validation.check_delay(self.delay)


class Park(msgspec.Struct, Generic[P], frozen=True, kw_only=True):
    """Keep the row, never due until it is woken."""

    payload: P | None = None


class Wait(msgspec.Struct, frozen=True):
    """Wake other jobs, and run again once each has ended or `timeout` seconds have passed."""

    wakes: Iterable[Wake]
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.timeout is not None:
            validation.check_delay(self.timeout, "timeout")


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
