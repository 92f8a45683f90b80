"""`dev --reload`: runs the worker as a child, and starts another when a source file changes."""

import logging
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib.util import cache_from_source, find_spec
from pathlib import Path

from scribe_worker._executor.template import die_with_parent
from scribe_worker._observe import log
from scribe_worker._supervisor.launch import stop_signals
from scribe_worker.errors import ConfigError

PATIENCE_SECONDS = 2  # How long a reload waits for running jobs before it hurries them.
KILL_SECONDS = 15


class _Worker:
    def __init__(self, command: list[str]) -> None:
        parent = os.getpid()
        self.process = subprocess.Popen(
            command,
            start_new_session=True,  # Ctrl-C must reach it once, through us.
            preexec_fn=lambda: die_with_parent(parent),
        )
        self._mourned = False

    def report_end(self) -> None:
        if self.process.poll() is not None and not self._mourned:
            self._mourned = True
            log.warning("reload_waiting", advice="the worker stopped; save a file to start it")

    def stop(self) -> None:
        for seconds in (PATIENCE_SECONDS, KILL_SECONDS):  # The second SIGTERM hurries the drain.
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
                return
        self.process.kill()
        self.process.wait()


def serve(command: list[str], servers: Callable[[], AbstractContextManager[object]]) -> int:
    """Keep `command` running on the current folder's latest code, until a signal ends both."""
    if find_spec("watchfiles") is None:
        raise ConfigError("Reloading needs the extra `local`: pip install '.[local]' in a clone.")
    import watchfiles

    logging.getLogger("watchfiles").setLevel(logging.WARNING)  # It announces each change.
    stopping = threading.Event()
    worker: _Worker | None = None

    def on_signal(*_: object) -> None:
        stopping.set()
        if worker is not None:
            worker.process.terminate()

    for number in stop_signals():
        signal.signal(number, on_signal)
    batches = watchfiles.watch(
        Path.cwd(),
        watch_filter=watchfiles.PythonFilter(extra_extensions=[".env"]),
        stop_event=stopping,
        rust_timeout=100,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    with servers():
        try:
            # The first worker starts once the watch has begun, so that no edit falls in between.
            for changes in batches:
                files = sorted(path for _, path in changes)
                if worker is not None and files:
                    log.info("reloading", file=os.path.relpath(files[0]))
                    worker.stop()
                if (worker is None or files) and not stopping.is_set():
                    _forget_bytecode(files)
                    worker = _Worker(command)
                elif worker is not None:
                    worker.report_end()
            if worker is not None:
                worker.process.wait()
        finally:
            if worker is not None:
                worker.stop()
    return 0


def _forget_bytecode(files: list[str]) -> None:
    """Python would miss an edit that keeps a file's size, made in the same second as the last."""
    for file in files:
        with suppress(OSError):
            Path(cache_from_source(file)).unlink()
