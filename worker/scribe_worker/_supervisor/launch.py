"""Starts a worker, in the order that makes forking safe."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import uvloop
from setproctitle import setproctitle

from scribe_worker import app as apps
from scribe_worker._executor import template
from scribe_worker._executor.loop import ExecutorLoop
from scribe_worker._observe import heartbeat, log, log_buffer
from scribe_worker.settings import Settings


def launch(
    settings: Settings,
    *,
    tracebacks: bool = False,
    servers: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> int:
    """Run a worker until it is stopped, and return its exit code."""
    for number in (signal.SIGTERM, signal.SIGINT):  # As PID 1, the default would ignore them.
        signal.signal(number, lambda *_: sys.exit(0))
    # A handler's own `connect()` must follow this worker's flags.
    os.environ.update(WORKER_REALM=settings.realm, WORKER_QUEUE=settings.queue)
    log.configure(settings.log_level, settings.log_format, tracebacks=tracebacks)
    app = apps.load(settings.app, tracebacks=tracebacks)
    heartbeat_file = heartbeat.prepare(settings.heartbeat_file)

    def serve(slot: int, pipes: list[int]) -> None:
        name = f"executor {slot}" if slot else "start-up"
        ExecutorLoop(app, settings, name, pipes, tracebacks).serve()

    started = template.start(serve)
    setproctitle(f"scribe-worker: supervisor {settings.realm}/{settings.queue}")
    with servers(), log_buffer.buffered():
        # Imported after the fork, so that executors don't inherit the drivers.
        from scribe_worker._supervisor.main import supervise

        return uvloop.run(supervise(app, settings, started, heartbeat_file))
