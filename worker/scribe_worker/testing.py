"""For handler authors: run one handler with no servers, or a real worker until it is idle."""

import asyncio
import inspect
import os
import signal as signals
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from scribe_worker._executor import invoke
from scribe_worker._executor.frames import Run
from scribe_worker._model import validation
from scribe_worker.app import App
from scribe_worker.blocking import BlockingClient, connect_blocking
from scribe_worker.errors import InvalidJob
from scribe_worker.job import Next, Park, Retry, Signal, Stopped
from scribe_worker.settings import VARIABLES

__all__ = ["Result", "Sandbox", "run_handler", "run_handler_async"]


@dataclass(frozen=True)
class Result:
    outcome: Next[Any] | Retry[Any] | Park[Any] | None
    counts: dict[str, int]
    stopped: bool = False  # The signal was set, so a worker would discard the outcome.


async def run_handler_async(
    app: App,
    type: str,
    key: str = "test",
    *,
    payload: Any = None,
    attempts: int = 0,
    realm: str = "default",
    now: datetime | None = None,
    signal: Signal | None = None,
) -> Result:
    """Run a handler once, checking its payload and outcome as a worker does. Errors propagate."""
    if (handler := app._handlers.get(type)) is None:
        raise InvalidJob(f"The app has no handler for {type}.")
    signal = Signal() if signal is None else signal
    encoded = validation.encode_payload({} if payload is None else payload)
    run = Run(type, key, str(uuid.uuid4()), attempts, now or datetime.now(UTC), encoded)
    job = invoke.job_for(handler, run, realm)
    try:
        if inspect.iscoroutinefunction(handler.function):
            returned = await handler.function(job, signal)
        else:
            returned = await asyncio.to_thread(handler.function, job, signal)
    except Stopped:
        return Result(None, job.counts, stopped=True)
    invoke.outcome_of(handler, job, returned, 0)
    return Result(returned, job.counts, signal.is_set())


def run_handler(app: App, type: str, key: str = "test", **options: Any) -> Result:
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
