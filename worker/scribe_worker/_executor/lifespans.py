"""Opens an app's lifespans in order, and closes each whatever the others do."""

import asyncio
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from typing import Any

from scribe_worker._executor.frames import HOOK_SECONDS
from scribe_worker._executor.stepping import OnLoop
from scribe_worker._model.registry import Hook
from scribe_worker.errors import ConfigError

# Short of the supervisor's deadline, so that one that hangs leaves the others a moment each.
CLOSE_SECONDS = HOOK_SECONDS - 1
MOMENT_SECONDS = 0.25


class Lifespans:
    """Plain ones run outside the event loop, as blocking handlers do."""

    def __init__(self, hooks: Sequence[Hook], on_broken: Callable[[], None]) -> None:
        """`on_broken` is called if an async one ends early, as when a task in its group fails."""
        self._hooks = hooks
        self._on_broken = on_broken
        self._open: list[_Held | AbstractContextManager[Any]] = []

    async def open(self, on_loop: OnLoop) -> dict[str, Any]:
        """What they yielded. Call `close` even if this raises."""
        resources: dict[str, Any] = {}
        for hook in self._hooks:
            if inspect.isasyncgenfunction(hook):
                held = _Held(asynccontextmanager(hook)(), self._on_broken)
                yielded = await on_loop(held.open())
                self._open.append(held)
            else:
                manager = contextmanager(hook)()
                yielded = manager.__enter__()
                self._open.append(manager)
            if not isinstance(yielded, Mapping | None):
                raise ConfigError("A lifespan must yield a dict of resources, or nothing.")
            resources.update(yielded or {})
        return resources

    async def close(self, on_loop: OnLoop) -> list[BaseException]:
        """Close the last first, and return what they raised."""
        deadline = time.monotonic() + CLOSE_SECONDS
        errors = []
        while self._open:
            lifespan = self._open.pop()
            try:
                if isinstance(lifespan, _Held):
                    await on_loop(lifespan.close(max(deadline - time.monotonic(), MOMENT_SECONDS)))
                else:
                    lifespan.__exit__(None, None, None)
            except BaseException as error:
                errors.append(error)
        return errors


class _Held:
    """An async lifespan, in one task from start to end, as task groups and cancel scopes need."""

    _task: asyncio.Task[None]

    def __init__(
        self, manager: AbstractAsyncContextManager[Any], on_broken: Callable[[], None]
    ) -> None:
        self._manager = manager
        self._on_broken = on_broken
        self._leaving = asyncio.Event()
        self._seconds_to_close = 0.0

    async def open(self) -> object:
        opened: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._hold(opened))
        await asyncio.wait([opened, self._task], return_when=asyncio.FIRST_COMPLETED)
        if not opened.done():
            self._task.result()
        return opened.result()

    async def close(self, seconds: float) -> None:
        self._seconds_to_close = seconds
        self._leaving.set()
        await self._task

    async def _hold(self, opened: asyncio.Future[Any]) -> None:
        try:
            async with asyncio.timeout(None) as deadline, self._manager as yielded:
                opened.set_result(yielded)
                await self._leaving.wait()
                deadline.reschedule(asyncio.get_running_loop().time() + self._seconds_to_close)
        finally:
            if opened.done() and not self._leaving.is_set():
                self._on_broken()
