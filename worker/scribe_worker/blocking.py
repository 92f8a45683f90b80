"""The producer's API for code that has no event loop."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from scribe_worker.client import Client, connect

A = ParamSpec("A")
T = TypeVar("T")


def connect_blocking(**settings: object) -> "BlockingClient":
    """As `connect`, with methods that block. Threads may share it, and it survives a fork."""
    return BlockingClient(connect(**settings))


def _blocking(
    method: Callable[Concatenate[Client, A], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingClient", A], T]:
    def call(self: "BlockingClient", /, *args: A.args, **kwargs: A.kwargs) -> T:
        return self._run(method(self._client, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class BlockingClient:
    """A Client on a thread of its own, which also answers the servers' pings between calls."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.realm, self.queue, self.wake_sql = client.realm, client.queue, client.wake_sql
        self._lock = threading.Lock()
        self._running: tuple[int, asyncio.AbstractEventLoop, threading.Thread] | None = None

    wake = _blocking(Client.wake)
    wake_many = _blocking(Client.wake_many)
    ensure = _blocking(Client.ensure)
    ensure_many = _blocking(Client.ensure_many)
    transaction = _blocking(Client.transaction)
    migrate = _blocking(Client.migrate)
    get = _blocking(Client.get)
    history = _blocking(Client.history)
    list_jobs = _blocking(Client.list_jobs)
    list_history = _blocking(Client.list_history)
    count_jobs = _blocking(Client.count_jobs)
    count_history = _blocking(Client.count_history)
    delete_jobs = _blocking(Client.delete_jobs)
    delete_history = _blocking(Client.delete_history)

    def close(self) -> None:
        with self._lock:
            running, self._running = self._running, None
        if running is not None and running[0] == os.getpid():
            _, loop, thread = running
            asyncio.run_coroutine_threadsafe(self._client.close(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()

    def __enter__(self) -> Self:
        try:
            self._run(self._client.__aenter__())
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._running is None or self._running[0] != os.getpid():
                loop: asyncio.AbstractEventLoop = asyncio.SelectorEventLoop()
                thread = threading.Thread(target=_serve, args=[loop], name="scribe", daemon=True)
                thread.start()
                self._running = (os.getpid(), loop, thread)
            loop = self._running[1]
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # It cancels what is left.
        runner.get_loop().run_forever()
