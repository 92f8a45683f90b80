"""The supervisor's side of the template."""

import asyncio
import itertools
import os
import signal
import socket
from contextlib import suppress

from scribe_worker._executor import frames, template
from scribe_worker._model import failure as failures
from scribe_worker._supervisor.executor import Executor
from scribe_worker._supervisor.timing import LEAVE_SECONDS
from scribe_worker.records import Failure


class StartFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def why_not_started(error: StartFailed | OSError) -> Failure:
    return error.failure if isinstance(error, StartFailed) else failures.describe(error)


class Pool:
    """Starts executors through the template, and hears of their deaths."""

    def __init__(
        self, started: template.Template, start_seconds: float, has_lifespans: bool
    ) -> None:
        self._template = started
        self._start_seconds = start_seconds
        self._has_lifespans = has_lifespans
        self._executors: dict[int, Executor] = {}
        self._serials = itertools.count()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(started.control, self._receive)
        self.template_died = asyncio.Event()

    async def spawn(self, slot: int, *, for_runs: bool = True) -> Executor:
        """Raises StartFailed or OSError. Slot 0 is for work other than runs."""
        if self.template_died.is_set():
            raise StartFailed(Failure(error_class="StartFailed", code="template_died"))
        serial = next(self._serials)
        executor = Executor(lambda: self._send(template.KILL, serial))
        self._executors[serial] = executor
        self._send(template.FORK, serial, slot, executor.their_pipes)
        for pipe in executor.their_pipes:
            os.close(pipe)
        try:
            async with asyncio.timeout(self._start_seconds):
                failure = await executor.answer()
                if failure is None and for_runs and self._has_lifespans:
                    failure = await executor.ask(frames.OpenLifespans())
        except TimeoutError:
            failure = Failure(error_class="StartFailed", code="ETIMEDOUT")
            executor.stop(0)
        except BaseException:
            executor.stop(0)
            raise
        if failure is not None:
            executor.stop(LEAVE_SECONDS)
            raise StartFailed(failure)
        return executor

    async def close(self) -> None:
        """End the template, which first kills and reaps any executor that is left."""
        with suppress(OSError):
            self._template.control.shutdown(socket.SHUT_WR)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.template_died.wait(), 2)
        with suppress(ChildProcessError):
            if os.waitpid(self._template.pid, os.WNOHANG)[0] == 0:
                os.kill(self._template.pid, signal.SIGKILL)
                os.waitpid(self._template.pid, 0)

    def _send(
        self, verb: bytes, serial: int, value: int = 0, pipes: list[int] | None = None
    ) -> None:
        message = template.MESSAGE.pack(verb, serial, value)
        with suppress(ConnectionError):  # `_receive` is about to see that the template is dead.
            if pipes:
                socket.send_fds(self._template.control, [message], pipes)
            else:
                self._template.control.sendall(message)

    def _receive(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._template.control.recv(template.MESSAGE.size, socket.MSG_WAITALL)
        if len(data) == template.MESSAGE.size:
            verb, serial, value = template.MESSAGE.unpack(data)
            if verb == template.FORKED:
                self._executors[serial].pid = value
            else:
                self._executors.pop(serial).on_exit(value)
            return
        self._loop.remove_reader(self._template.control)
        self.template_died.set()
        while self._executors:
            _, executor = self._executors.popitem()
            if executor.pid is not None:
                template.kill_group(executor.pid)
            executor.on_exit(-signal.SIGKILL)
