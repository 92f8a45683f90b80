"""Runs a coroutine outside any event loop, so that a blocking handler in it may start its own."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar, cast

T = TypeVar("T")

# Makes something awaitable from here. For a blocking handler, that is a trip to the event loop.
OnLoop = Callable[[Awaitable[Any]], Awaitable[Any]]


def already_on_loop(awaitable: Awaitable[Any]) -> Awaitable[Any]:
    return awaitable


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


def start(
    loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T], context: Context
) -> asyncio.Task[T]:
    """A task of the worker's own, which passes by the loop's task factory."""
    return asyncio.Task(_awaited(awaitable), loop=loop, context=context)


def finish(task: asyncio.Task[T]) -> T:
    """Run a task's loop until the task is done."""
    loop = task.get_loop()
    task.add_done_callback(lambda _: loop.stop())
    while not task.done():
        spin(loop)
    return task.result()


def spin(loop: asyncio.AbstractEventLoop) -> None:
    """Run the loop until it is stopped, or any task exits. The caller decides whether to go on."""
    # These escape from a task's loop, but the task keeps them too, for whoever awaits it.
    with suppress(SystemExit, KeyboardInterrupt):
        loop.run_forever()


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable
