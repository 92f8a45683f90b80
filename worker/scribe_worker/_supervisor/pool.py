"""The supervisor's side of the template and of each executor."""

import asyncio
import fcntl
import itertools
import os
import re
import signal
import socket
import termios
from collections.abc import Callable
from contextlib import suppress

import msgspec

from scribe_worker._executor import frames, template
from scribe_worker._executor.frames import Outcome, Reply, Request
from scribe_worker._model import failure
from scribe_worker.records import Failure

_FAULT_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_REPLIES = msgspec.msgpack.Decoder[Reply](Reply)


class StartFailed(Exception):
    def __init__(self, code: str | None) -> None:
        self.code = code


class Executor:
    """One process, which takes one request at a time."""

    def __init__(self, kill: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._kill = kill
        self.pid: int | None = None
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self.ready: asyncio.Future[bool] = self._loop.create_future()
        self.stopped = False
        self.crash: Failure | None = None
        self._outcome: asyncio.Future[Outcome | None] | None = None
        self._unsent = b""
        self._reader = frames.Reader[Reply](_REPLIES)
        # The input's read end stays open here too: what is left in it after a death shows
        # whether the executor ever took the request.
        self._unread, self._input = os.pipe()
        self._output, their_output = os.pipe()
        self._faults, their_faults = os.pipe()
        self.their_pipes = [os.dup(self._unread), their_output, their_faults]
        for pipe in (self._input, self._output, self._faults):
            os.set_blocking(pipe, False)
        self._loop.add_reader(self._output, self._receive)

    def run(self, request: Request) -> asyncio.Future[Outcome | None]:
        """The request's outcome, or None if the executor died before it took the request."""
        self._outcome = self._loop.create_future()
        if self.stopped:
            self._outcome.set_result(None)
        else:
            self._unsent = frames.encode(request)
            if not self._flush():
                self._loop.add_writer(self._input, self._flush_rest)
        return self._outcome

    def stop(self, grace: float) -> None:
        """Set the handler's signal now, and kill its process group after `grace` seconds."""
        if not self.stopped:
            self.stopped = True
            self._loop.remove_writer(self._input)
            os.close(self._input)
        if not self.exited.done():
            timer = self._loop.call_later(grace, self._kill)
            self.exited.add_done_callback(lambda _: timer.cancel())

    def on_exit(self, code: int) -> None:
        """The template's report. End of file can't serve, since a grandchild may hold it back."""
        while self._receive():
            pass
        self.exited.set_result(None)
        self.stop(0)
        taken = not any(fcntl.ioctl(self._unread, termios.FIONREAD, bytes(4)))
        self.crash = Failure(error_class="ExecutorCrash", code=_code(code), where=self._where())
        self._loop.remove_reader(self._output)
        for pipe in (self._unread, self._output, self._faults):
            os.close(pipe)
        if not self.ready.done():
            self.ready.set_result(False)
        if self._outcome is not None and not self._outcome.done():
            self._outcome.set_result(Outcome("crashed", failure=self.crash) if taken else None)

    def _flush(self) -> bool:
        with suppress(BlockingIOError):
            self._unsent = self._unsent[os.write(self._input, self._unsent) :]
        return not self._unsent

    def _flush_rest(self) -> None:
        if self._flush():
            self._loop.remove_writer(self._input)

    def _receive(self) -> bool:
        try:
            if data := os.read(self._output, 65536):
                for reply in self._reader.feed(data):
                    self._accept(reply)
                return True
        except BlockingIOError:
            return False
        except ValueError:
            self.stop(0)  # A handler wrote into our pipe.
        self._loop.remove_reader(self._output)
        self.stop(1)  # It is exiting, or can never answer again.
        return False

    def _accept(self, reply: Reply) -> None:
        if isinstance(reply, frames.Ready) and not self.ready.done():
            self.ready.set_result(True)
        elif isinstance(reply, Outcome) and self._outcome and not self._outcome.done():
            self._outcome.set_result(reply)

    def _where(self) -> str | None:
        """The Python location in what faulthandler wrote as the process died."""
        try:
            dump = os.read(self._faults, 65536).decode(errors="replace")
        except BlockingIOError:
            return None
        found = _FAULT_FRAME.findall(dump)
        return failure.locate((file, int(line), function) for file, line, function in found)


class Pool:
    """Starts executors through the template, and hears of their deaths."""

    def __init__(self, started: template.Template, start_seconds: float) -> None:
        self._template, self._start_seconds = started, start_seconds
        self._executors: dict[int, Executor] = {}
        self._serials = itertools.count()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(started.control, self._receive)
        self.template_died = asyncio.Event()

    async def spawn(self, slot: int) -> Executor:
        """Raises StartFailed or OSError. Slot 0 is for start-up work."""
        if self.template_died.is_set():
            raise StartFailed("template_died")
        serial = next(self._serials)
        executor = self._executors[serial] = Executor(lambda: self._send(template.KILL, serial))
        self._send(template.FORK, serial, slot, executor.their_pipes)
        for pipe in executor.their_pipes:
            os.close(pipe)
        try:
            await asyncio.wait([executor.ready], timeout=self._start_seconds)
            if not (executor.ready.done() and executor.ready.result()):
                raise StartFailed(executor.crash.code if executor.crash else "ETIMEDOUT")
        except BaseException:
            executor.stop(0)
            raise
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


def _code(exit_code: int) -> str:
    if exit_code >= 0:
        return f"EXIT_{exit_code}"
    try:
        return signal.Signals(-exit_code).name
    except ValueError:
        return f"SIGNAL_{-exit_code}"
