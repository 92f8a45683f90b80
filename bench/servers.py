"""Empty servers on loopback, with their default durability."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.processes import running, wait_until
from scribe_worker._local import programs
from scribe_worker._local.servers import LocalServers, free_port
from tests.support.servers import TestServers


@dataclass
class Servers:
    env: dict[str, str]  # The settings that name them.
    pids: dict[str, int]
    local: LocalServers | None = None


def postgres_program(program: str) -> str:
    debian = max(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"), default=None)
    return shutil.which(program) or str(debian or programs.install("postgresql") / "bin" / program)


@contextmanager
def scribe(data: Path, python: Path, surreal: str | None) -> Iterator[Servers]:
    """Valkey, and either a SurrealDB server or the local database that `python` has."""
    if surreal:
        local = TestServers(data, surreal)
    else:
        local = LocalServers(data)
        local.database.command[0] = str(python)
    with local.running():
        pids = {"database": local.database.process.pid, "valkey": local.valkey.process.pid}
        yield Servers(local.environment, pids, local)


@contextmanager
def valkey(data: Path) -> Iterator[Servers]:
    port = str(free_port())
    argv = [programs.valkey_server(), "--bind", "127.0.0.1", "--port", port]
    with _ready(argv, data) as pid:
        yield Servers({"PEERS_URL": f"redis://127.0.0.1:{port}"}, {"valkey": pid})


@contextmanager
def postgres(data: Path) -> Iterator[Servers]:
    options: dict[str, Any] = {}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        options["user"] = "nobody"
        shutil.chown(data, "nobody")
    cluster = ["-D", data / "cluster"]
    initdb = [postgres_program("initdb"), *cluster, "-U", "peers", "-A", "trust", "-E", "UTF8"]
    initdb.append("--no-sync")  # Only for making the cluster; the server syncs as usual.
    subprocess.run(initdb, check=True, cwd=data, capture_output=True, **options)
    port = str(free_port())
    argv = [postgres_program("postgres"), *cluster, "-h", "127.0.0.1", "-p", port, "-k", ""]
    url = f"postgresql://peers@127.0.0.1:{port}/postgres"
    with _ready(argv, data, **options) as pid:
        yield Servers({"PEERS_URL": url}, {"database": pid})


@contextmanager
def _ready(argv: list[Any], data: Path, **options: Any) -> Iterator[int]:
    log = data / "server.log"
    with (
        log.open("wb") as output,
        running(argv, cwd=data, stdout=output, stderr=output, **options) as process,
    ):
        wait_until(lambda: "ready to accept" in log.read_text().lower(), "the server to start")
        yield process.pid
