"""One worker under test, with empty servers of its own on loopback. Linux only."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from scribe_worker._local import programs
from scribe_worker._local.servers import LocalServers, free_port

HERE = Path(__file__).resolve().parent / "peers"
TIMEOUT_SECONDS = 600
Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Peer:
    module: str
    server: str
    command: str
    backlog: int = 5000
    env: dict[str, str] = field(default_factory=dict)

    @property
    def python(self) -> str:
        return sys.executable if self.server == "local" else peers_python()


CELERY = "celery -A celery_tasks worker --pool prefork --concurrency 2 --loglevel WARNING"
DRAMATIQ = "dramatiq dramatiq_tasks --processes 2 --threads 1 --skip-logging"
RQ = "rq.cli worker-pool --config rq_tasks --num-workers 2 --quiet"
PROCRASTINATE = (
    "procrastinate --app procrastinate_tasks.app --log-level warning worker --concurrency 2"
)
OURS = "scribe-worker"
PEERS = {
    OURS: Peer("scribe_tasks", "local", "scribe_worker --app scribe_tasks:app"),
    "celery": Peer("celery_tasks", "valkey", CELERY),
    "dramatiq": Peer("dramatiq_tasks", "valkey", DRAMATIQ),
    "dramatiq-prefetch": Peer(
        "dramatiq_tasks", "valkey", DRAMATIQ, env={"dramatiq_queue_prefetch": "100"}
    ),
    "rq": Peer("rq_tasks", "valkey", RQ, backlog=1000),
    "procrastinate": Peer("procrastinate_tasks", "postgres", PROCRASTINATE),
    "pgqueuer": Peer("pgqueuer_tasks", "postgres", "pgqueuer_tasks 1 2"),
    "pgqueuer-defaults": Peer("pgqueuer_tasks", "postgres", "pgqueuer_tasks 10 0"),
}


@cache
def peers_python() -> str:
    python = programs.cache() / "bench-peers/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    install = [python, "-m", "pip", "install", "--quiet", "-r", HERE / "requirements.txt"]
    subprocess.run(install, check=True, stdout=sys.stderr)
    return str(python)


def wait_until(done: Callable[[], object], seconds: float = TIMEOUT_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.25)


@contextmanager
def running(argv: list[Any], **options: Any) -> Iterator[Process]:
    """Run a process for the length of the block, then stop it and its descendants."""
    process = subprocess.Popen(argv, start_new_session=True, **options)
    try:
        yield process
    finally:
        children = psutil.Process(process.pid).children(True) if process.poll() is None else []
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait(5)


def postgres(program: str) -> str:
    debian = max(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"), default=None)
    return shutil.which(program) or str(debian or programs.install("postgresql") / "bin" / program)


@contextmanager
def server(kind: str, data: Path) -> Iterator[dict[str, str]]:
    """Start empty servers with their default durability, and yield the settings that name them."""
    if kind == "local":
        servers = LocalServers(data)
        with servers.running():
            yield servers.environment | {"WORKER_HEARTBEAT_FILE": str(data / "heartbeat")}
        return
    port = str(free_port())
    with tempfile.NamedTemporaryFile() as log:
        options: dict[str, Any] = {"cwd": data, "stdout": log, "stderr": log}
        if kind == "valkey":
            argv = [programs.valkey_server(), "--bind", "127.0.0.1", "--port", port]
            url = f"redis://127.0.0.1:{port}"
        else:
            if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
                options["user"] = "nobody"
                shutil.chown(data, "nobody")
            initdb = [postgres("initdb"), "-D", data, "-U", "peers", "-A", "trust", "-E", "UTF8"]
            subprocess.run(initdb, check=True, **options)
            argv = [postgres("postgres"), "-D", str(data), "-h", "127.0.0.1", "-p", port, "-k", ""]
            url = f"postgresql://peers@127.0.0.1:{port}/postgres"
        with running(argv, **options):
            wait_until(lambda: "ready to accept" in Path(log.name).read_text().lower(), 20)
            yield {"PEERS_URL": url}


@dataclass
class Lab:
    peer: Peer
    log: Path
    env: dict[str, str]

    def send(self, ids: range, how: float | str = 0) -> list[int]:
        """Enqueue from a new producer process; see peers/produce.py."""
        arguments = map(str, (self.peer.module, ids.start, ids.stop, how))
        output = subprocess.check_output(
            [self.peer.python, "produce.py", *arguments], cwd=HERE, env=self.env
        )
        return [int(word) for word in output.split()]

    def analyze(self) -> None:
        """Or PostgreSQL's query plans would depend on when autovacuum wakes."""
        if self.peer.server == "postgres":
            subprocess.run([postgres("psql"), "-qc", "ANALYZE", self.env["PEERS_URL"]], check=True)

    def worker(self, **settings: str) -> AbstractContextManager[Process]:
        argv = [self.peer.python, "-m", *self.peer.command.split()]
        output = self.log.with_name("worker.log").open("ab")
        return running(argv, cwd=HERE, env=self.env | settings, stdout=output, stderr=output)

    def pairs(self, count: int) -> list[tuple[int, int]]:
        """The job log's lines, once it has this many."""
        seen = 0
        with self.log.open("rb") as log:

            def enough() -> bool:
                nonlocal seen
                seen += log.read().count(b"\n")
                return seen >= count

            wait_until(enough)
        lines = self.log.read_text().split("\n")[:-1]
        return [(int(first), int(second)) for first, second in map(str.split, lines)]

    def starts(self, count: int) -> dict[int, int]:
        """When each job first started, once every one of the first `count` has."""
        wait_until(lambda: dict(self.pairs(count)).keys() == set(range(count)), 10)
        return dict(reversed(self.pairs(count)))


@contextmanager
def new_lab(name: str) -> Iterator[Lab]:
    peer = PEERS[name]
    with (
        tempfile.TemporaryDirectory() as data,
        tempfile.TemporaryDirectory() as logs,
        server(peer.server, Path(data)) as settings,
    ):
        (log := Path(logs, "jobs.log")).touch()
        yield Lab(peer, log, {**os.environ, **peer.env, **settings, "PEERS_LOG": str(log)})
