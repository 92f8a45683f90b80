"""Notices a call that a handler forgot to await, which would otherwise lose its wake in silence."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Self, TypeVar

from scribe_worker.client import Client
from scribe_worker.errors import PublicError

T = TypeVar("T")


class NotAwaited(PublicError):
    pass


class Unawaited:
    """One run's calls that have not begun."""

    def __init__(self) -> None:
        self._calls: dict[Coroutine[Any, Any, Any], str] = {}  # Each with its name.

    def watch(
        self, name: str, method: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
    ) -> Coroutine[Any, Any, T]:
        async def call() -> T:
            del self._calls[coroutine]
            return await method(*args, **kwargs)

        coroutine = call()
        self._calls[coroutine] = name
        return coroutine

    def check(self) -> None:
        for call, name in self._calls.items():
            # One that was cancelled or closed before it began was dropped on purpose.
            if inspect.getcoroutinestate(call) == inspect.CORO_CREATED:
                raise NotAwaited(
                    f"The handler did not await {name}(). Await it, "
                    "or in a plain def use job.blocking.",
                    code="not_awaited",
                )


class WatchedClient:
    """`job.client`: the executor's client, with one run's calls watched."""

    def __init__(self, client: Client, unawaited: Unawaited) -> None:
        self._client = client
        self._unawaited = unawaited

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._client, name)
        if inspect.iscoroutinefunction(found):
            return partial(self._unawaited.watch, f"job.client.{name}", found)
        return found

    @property  # type: ignore[misc]
    def __class__(self) -> type[Client]:  # type: ignore[override]
        """For `isinstance`."""
        return Client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """Other runs share the client, so it stays open."""
