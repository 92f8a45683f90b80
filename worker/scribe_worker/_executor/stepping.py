"""Runs a coroutine outside any event loop, so that a blocking handler in it may start its own."""

from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Trip:
    """Awaiting this has `step_through` run the awaitable on a loop, and come back."""

    def __init__(self, awaitable: Awaitable[Any]) -> None:
        self.awaitable = awaitable

    def __await__(self) -> Generator["Trip", Any, Any]:
        return (yield self)


def step_through(
    coroutine: Coroutine[Any, Any, T],
    context: Context,
    complete: Callable[[Awaitable[Any], Context], Any],
) -> T:
    """The coroutine may await nothing but a Trip. It and its trips share one context."""
    resume: Callable[[Any], Any] = coroutine.send
    value = None
    while True:
        try:
            trip = context.run(resume, value)
        except StopIteration as end:
            return cast(T, end.value)
        try:
            value = complete(trip.awaitable, context)
            resume = coroutine.send
        except BaseException as error:
            value = error
            resume = coroutine.throw
