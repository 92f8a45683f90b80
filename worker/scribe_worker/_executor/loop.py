"""An executor's life: read a request, run it, write the outcome."""

import asyncio
import faulthandler
import os
import resource
import select
import sys
import time
from contextlib import suppress
from typing import Any

import msgspec
import uvloop
from loguru import logger
from setproctitle import setproctitle

from scribe_worker._executor import frames, invoke
from scribe_worker._executor.frames import Outcome, Request, Run, RunChecks
from scribe_worker._model import failure
from scribe_worker._observe import log
from scribe_worker.app import App, Handler, run_checks
from scribe_worker.client import Client
from scribe_worker.job import Job, Signal, Stopped
from scribe_worker.settings import Settings
from scribe_worker.text import printable

COUNTS_KEPT = 32
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class _PipeSignal(Signal):
    """Set once the supervisor has closed this executor's input."""

    def __init__(self, pipe: int) -> None:
        super().__init__()
        self._pipe = pipe

    def wait_blocking(self, timeout: float | None = None) -> bool:
        hangup = select.poll()
        hangup.register(self._pipe, select.POLLHUP)
        return bool(hangup.poll(None if timeout is None else max(timeout, 0) * 1000))


class ExecutorLoop:
    """Async handlers share one event loop, which also runs between jobs to keep connections alive.

    Blocking handlers run on the main thread outside it, where they may call `asyncio.run`.
    """

    def __init__(
        self, app: App, settings: Settings, name: str, pipes: list[int], tracebacks: bool
    ) -> None:
        self._app, self._settings, self._tracebacks = app, settings, tracebacks
        self._input, self._output, self._faults = pipes
        self._title = f"scribe-worker: {name}"
        self._pid = os.getpid()
        self._signal = _PipeSignal(self._input)
        self._reader = frames.Reader[Request](msgspec.msgpack.Decoder(Request))
        self._arrived: asyncio.Future[Request | None] | None = None

    def serve(self) -> None:
        faulthandler.enable(self._faults, all_threads=False)
        setproctitle(self._title)
        self._send(frames.Ready())
        loop: asyncio.AbstractEventLoop | None = None
        request = self._read()
        while request is not None:
            if isinstance(request, Run) and not self._app._handlers[request.type].is_async:
                self._run_blocking(request)
                request = loop.run_until_complete(self._serve_async(None)) if loop else self._read()
                continue
            if loop is None:
                loop = uvloop.new_event_loop()
                loop.add_reader(self._input, self._on_readable, loop)
            request = loop.run_until_complete(self._serve_async(request))

    async def _serve_async(self, request: Request | None) -> Run | None:
        """Serve requests until one needs a blocking handler, and return that one."""
        while True:
            if request is None:
                if self._signal.is_set():
                    return None
                self._arrived = asyncio.get_running_loop().create_future()
                if (request := await self._arrived) is None:
                    return None
            if not isinstance(request, Run):
                await self._start_up(request)
            elif self._app._handlers[request.type].is_async:
                await self._run_async(request)
            else:
                return request
            request = None

    def _read(self) -> Request | None:
        while data := os.read(self._input, 65536):
            for request in self._reader.feed(data):
                return request
        return None

    def _on_readable(self, loop: asyncio.AbstractEventLoop) -> None:
        request = None
        if data := os.read(self._input, 65536):
            if not (requests := self._reader.feed(data)):
                return
            request = requests[0]
        else:
            loop.remove_reader(self._input)
        if self._arrived is not None and not self._arrived.done():
            self._arrived.set_result(request)

    def _run_blocking(self, run: Run) -> None:
        handler, began, job = self._begin(run)
        try:
            job = invoke.job_for(handler, run, self._settings.realm)
            returned = handler.function(job, self._signal)
            outcome = invoke.outcome_of(handler, job, returned, time.monotonic() - began)
        except BaseException as error:
            outcome = self._failed(error)
        self._end(outcome, job)

    async def _run_async(self, run: Run) -> None:
        handler, began, job = self._begin(run)
        try:
            job = invoke.job_for(handler, run, self._settings.realm)
            # A task of its own keeps one run's context variables and cancellations from the next.
            returned = await asyncio.create_task(_caught(handler, job, self._signal))
            if isinstance(returned, _Raised):
                raise returned.error
            outcome = invoke.outcome_of(handler, job, returned, time.monotonic() - began)
        except BaseException as error:
            outcome = self._failed(error)
        self._end(outcome, job)

    async def _start_up(self, request: Request) -> None:
        outcome = Outcome("retire")
        try:
            if isinstance(request, RunChecks):
                await run_checks(self._app)
            else:
                async with Client(self._settings) as jobs:
                    for task in self._app._startups:
                        await task(jobs)
        except BaseException as error:
            outcome = self._failed(error)
        self._end(outcome, None)

    def _begin(self, run: Run) -> tuple[Handler, float, Job[Any] | None]:
        setproctitle(f"{self._title} [{run.type}]")
        log.context.update(type=run.type, key=run.key)
        return self._app._handlers[run.type], time.monotonic(), None

    def _failed(self, error: BaseException) -> Outcome:
        if self._tracebacks and not isinstance(error, Stopped):
            logger.opt(exception=error).error("handler_raised")
        return Outcome("failed", failure=failure.describe(error))

    def _end(self, outcome: Outcome, job: Job[Any] | None) -> None:
        if os.getpid() != self._pid:  # A handler forked, and its child has no outcome to give.
            os._exit(1)
        if job is not None and job.counts:
            kept = list(job.counts.items())[:COUNTS_KEPT]
            outcome.counts = {
                printable(name[:64]): max(-(2**63), min(n, 2**63 - 1)) for name, n in kept
            }
        outcome.peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        log.context.clear()
        setproctitle(self._title)
        self._send(outcome)

    def _send(self, frame: frames.Frame) -> None:
        data = frames.encode(frame)
        while data:
            data = data[os.write(self._output, data) :]


class _Raised(msgspec.Struct):
    error: BaseException


async def _caught(handler: Handler, job: Job[Any], signal: Signal) -> object:
    try:
        return await handler.function(job, signal)
    except (SystemExit, KeyboardInterrupt) as error:  # Raised from a task, these stop the loop.
        return _Raised(error)
