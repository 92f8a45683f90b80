"""For handler authors: run one handler with no servers, or a real worker until it is idle."""

import asyncio
import contextvars
import os
import signal as signals
import subprocess
import sys
import time
import uuid
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from scribe_worker._executor import invoke
from scribe_worker._executor.frames import Run
from scribe_worker._executor.process import Process
from scribe_worker._executor.run_context import RunContext
from scribe_worker._executor.stepping import Trip, step_through
from scribe_worker._model import validation
from scribe_worker.app import App
from scribe_worker.blocking import BlockingClient, connect_blocking
from scribe_worker.errors import InvalidJob
from scribe_worker.job import Done, Next, Park, Retry, Signal, Stopped, Wait
from scribe_worker.job_type import TypeName, name_of
from scribe_worker.settings import VARIABLES, producer_settings

__all__ = ["Result", "Sandbox", "run_handler", "run_handler_async"]


@dataclass(frozen=True)
class Result:
    outcome: Done[Any] | Next[Any] | Retry[Any] | Park[Any] | Wait | None
    counts: dict[str, int]
    stopped: bool = False  # The signal was set, so a worker would discard the outcome.


async def run_handler_async(
    app: App,
    type: TypeName,
    key: str = "test",
    *,
    payload: Any = None,
    attempts: int = 0,
    realm: str = "default",
    now: datetime | None = None,
    signal: Signal | None = None,
) -> Result:
    """Run a handler once, checking its payload and outcome as a worker does. Errors propagate."""
    registry = app._freeze()
    name = name_of(type)
    if name not in registry.handlers:
        raise InvalidJob(f"The app has no handler for {name}.")
    signal = Signal() if signal is None else signal
    run = Run(
        serial=0,
        type=name,
        key=key,
        queue="default",
        generation=str(uuid.uuid4()),
        attempts=attempts,
        now=now or datetime.now(UTC),
        payload=validation.encode_payload({} if payload is None else payload),
    )
    context = RunContext(Process(registry, producer_settings(realm=realm)), run, lambda *_: None)
    try:
        returned, _ = await _call(context, signal)
    except Stopped:
        return Result(None, context.job_for_hooks().counts, stopped=True)
    finally:
        await context.process.close_client()
    return Result(returned, context.job_for_hooks().counts, signal.is_set())


async def _call(context: RunContext, signal: Signal) -> invoke.Called:
    if context.handler.is_async:
        return await invoke.call(context, signal, invoke.already_on_loop)
    loop = asyncio.get_running_loop()

    def complete(awaitable: Awaitable[Any], _: contextvars.Context) -> Any:
        async def awaited() -> Any:
            return await awaitable

        return asyncio.run_coroutine_threadsafe(awaited(), loop).result()

    calling = invoke.call(context, signal, Trip)
    return await asyncio.to_thread(step_through, calling, contextvars.copy_context(), complete)


def run_handler(app: App, type: TypeName, key: str = "test", **options: Any) -> Result:
    """`run_handler_async`, for tests that have no event loop."""
    return asyncio.run(run_handler_async(app, type, key, **options))


class Sandbox:
    """A realm of its own on real servers. The pytest fixture `scribe` provides one."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = dict(environment)
        given = {name: environment.get(variable) for name, variable in VARIABLES.items()}
        self.jobs: BlockingClient = connect_blocking(**given)

    def run_until_idle(self, app: str, *, queue: str | None = None, timeout: float = 60) -> None:
        """Run a real worker on `MODULE:ATTR` until no job of its queue is due, then drain it.

        Jobs that are backing off or scheduled for later don't count as due.
        """
        queue = queue or self.jobs.queue
        heartbeat = self.environment["WORKER_HEARTBEAT_FILE"]
        environment = os.environ | self.environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-m", "scribe_worker", "--app", app, "--queue", queue]
        deadline = time.monotonic() + timeout
        with subprocess.Popen(command, env=environment) as worker:
            try:
                while (due := self._due(queue)) or not os.path.exists(heartbeat):  # noqa: PTH110
                    if worker.poll() is not None:
                        raise RuntimeError(f"The worker exited with code {worker.returncode}.")
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"After {timeout:g} s, these jobs are still due: {due}")
                    time.sleep(0.05)
            finally:
                worker.send_signal(signals.SIGTERM)

    def _due(self, queue: str) -> list[Any]:
        [due] = self.jobs.transaction(
            "SELECT type, key FROM background_job "
            "WHERE realm = $realm AND queue = $queue AND runAt <= time::now() LIMIT 5",
            {"realm": self.jobs.realm, "queue": queue},
        )
        return list(due)
