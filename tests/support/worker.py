"""Runs the real commands, and waits for conditions."""

import asyncio
import inspect
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
PATIENCE = 45


def until(condition, seconds=PATIENCE):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never true: {inspect.getsource(condition).strip()}"
        time.sleep(0.02)
    return value


async def eventually(condition, seconds=PATIENCE):
    """`until`, for an async condition."""
    deadline = time.monotonic() + seconds
    while not (value := await condition()):
        assert time.monotonic() < deadline, f"never true: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.02)
    return value


def json_lines(path):
    """The whole lines of a file that another process may be writing."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line.startswith("{")]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Worker:
    def __init__(self, command, environment, log, cwd):
        self.log, self.heartbeat = log, Path(environment["WORKER_HEARTBEAT_FILE"])
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self.process.pid

    def events(self, name=None, **fields):
        wanted = {**({"event": name} if name else {}), **fields}
        return [line for line in json_lines(self.log) if wanted.items() <= line.items()]

    def wait_for(self, name, count=1, **fields):
        """The log's events of this name, once there are enough."""

        def enough():
            exited = self.process.poll() is not None
            found = self.events(name, **fields)
            assert len(found) >= count or not exited, f"no {name} in:\n{self.log.read_text()}"
            return len(found) >= count and found

        return until(enough)

    def ready(self):
        self.wait_for("worker_started")
        until(self.heartbeat.exists)
        return self

    def children(self, title=""):
        found = []
        for child in psutil.Process(self.pid).children(recursive=True):
            with suppress(psutil.Error):
                if " ".join(child.cmdline()).startswith(f"scribe-worker: {title}"):
                    found.append(child)
        return found

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self):
        """Drain, and return the exit code."""
        self.signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)


class Lab:
    """Workers and commands get the test's environment, with upper-case keywords on top."""

    def __init__(self, directory):
        self.directory = directory
        self.workers = []

    def environment(self, settings):
        return {
            **os.environ,
            "PYTHONPATH": str(ROOT),
            # As it exits, a pytest deletes earlier runs' folders there, which can take minutes.
            "PYTEST_DEBUG_TEMPROOT": str(self.directory),
            **{name: str(value) for name, value in settings.items()},
        }

    def start(self, *arguments, app="tests.support.app:app", prefix=(), **settings):
        """Start `scribe-worker`, with short retry delays unless told otherwise."""
        name = f"worker{len(self.workers)}"
        defaults = {
            "WORKER_RETRY_MIN_SECONDS": 0.1,
            "WORKER_RETRY_MAX_SECONDS": 600,
            "WORKER_HEARTBEAT_FILE": self.directory / f"{name}.heartbeat",
        }
        command = [*prefix, BIN / "scribe-worker", *arguments, *(("--app", app) if app else ())]
        environment = self.environment(defaults | settings)
        self.workers.append(
            Worker(command, environment, self.directory / f"{name}.log", self.directory)
        )
        return self.workers[-1]

    def run(self, *arguments, program="scribe-worker", input=b"", code=0, **settings):
        """Run a command to its end, check its exit code, and return it with text output."""
        done = subprocess.run(
            [BIN / program, *arguments],
            env=self.environment(settings),
            cwd=self.directory,
            input=input,
            capture_output=True,
            timeout=2 * PATIENCE,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return [
            json.loads(x) for x in self.run(*arguments, "--json", **options).stdout.splitlines()
        ]

    def runs(self, key=None, mark="start"):
        """What the handlers of tests.support.app have recorded."""
        records = json_lines(self.directory / "runs.jsonl")
        return [r for r in records if r["mark"] == mark and key in (None, r["key"])]

    def wait_runs(self, key=None, count=1, mark="start"):
        return until(lambda: len(found := self.runs(key, mark)) >= count and found)

    def open_gate(self, key):
        (self.directory / f"gate-{key}").touch()

    def close(self):
        while self.workers:
            worker = self.workers.pop()
            worker.process.kill()  # Its executors and servers follow by themselves.
            worker.process.wait()
            print(f"--- {worker.log.name}\n{worker.log.read_text()[-6000:]}")
