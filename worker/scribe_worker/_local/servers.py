"""Starts and stops a local database and Valkey, on loopback and behind passwords."""

import fcntl
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from scribe_worker._executor.template import die_with_parent
from scribe_worker._local import programs
from scribe_worker.errors import ConfigError
from scribe_worker.settings import DEV_FILE, read_secret

START_SECONDS = 60


def require_extra() -> None:
    if not all(find_spec(module) for module in ("surrealdb_embedded", "rattler")):
        raise ConfigError(
            "The local servers need the extra `local`: pip install '.[local]' in a clone."
        )


def free_port(preferred: int = 0) -> int:
    try:
        probe = socket.create_server(("127.0.0.1", preferred))
    except OSError:
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        return int(probe.getsockname()[1])


class Server:
    """A server process that ends when its parent does."""

    def __init__(
        self, command: list[str], port: int, log: Path, environment: dict[str, str] | None = None
    ) -> None:
        self.command = command
        self.port = port
        self.log = log
        self.environment = environment or {}
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        parent = os.getpid()
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.log.parent,
                env={**os.environ, **self.environment},
                start_new_session=True,  # Ctrl-C must reach the worker alone, so it can drain.
                preexec_fn=lambda: die_with_parent(parent, signal.SIGTERM),
            )

    def wait(self) -> None:
        """Return once the server answers a request, even with a refusal."""
        deadline = time.monotonic() + START_SECONDS
        while self.process and self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 5) as probe:
                probe.sendall(b"GET /health HTTP/1.1\r\n\r\n")
                probe.recv(1)
                return
            time.sleep(0.02)
        last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise ConfigError(f"A local server did not start; see {self.log}, which ends: {last}")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.process is not None:
            self.process.send_signal(how)
            self.process.send_signal(signal.SIGCONT)
            try:
                self.process.wait(10)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()


class LocalServers:
    """Making one only picks ports and paths, so it is safe before the template is forked."""

    def __init__(self, directory: Path) -> None:
        require_extra()
        directory = directory.absolute()
        self.directory = directory
        # The same ports as last time if they are free, so that running producers reconnect.
        last_database = 0
        last_valkey = 0
        with suppress(OSError, ValueError):
            last_database, last_valkey = map(int, (directory / "ports").read_text().split())
        database_port = free_port(last_database)
        valkey_port = free_port(last_valkey)
        while valkey_port == database_port:
            valkey_port = free_port()
        self.environment = {
            "SURREAL_URL": f"ws://127.0.0.1:{database_port}",
            "SURREAL_USER": "root",
            "SURREAL_PASSWORD_FILE": str(directory / "database.password"),
            "VALKEY_URL": f"redis://127.0.0.1:{valkey_port}",
            "VALKEY_PASSWORD_FILE": str(directory / "valkey.password"),
            "VALKEY_CLUSTER": "false",
        }
        command = [sys.executable, "-m", "scribe_worker", "database", "--port", str(database_port)]
        self.database = Server(
            [*command, "--data-dir", str(directory / "database")],
            database_port,
            directory / "database.log",
            self.environment,
        )
        self.valkey = Server([], valkey_port, directory / "valkey.log")

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(_locked(self.directory / "lock"))
            try:
                self._prepare()
            except OSError as error:
                raise ConfigError(f"Can't write in {self.directory} ({error.strerror}).") from None
            for server in (self.database, self.valkey):
                stack.callback(server.stop)
                server.start()
            self.database.wait()
            self.valkey.wait()
            yield

    @contextmanager
    def announced(self, app: str) -> Iterator[None]:
        """Run, and let other commands in the current directory find these servers."""
        shared = ("SURREAL_NAMESPACE", "SURREAL_DATABASE")
        settings = {name: os.environ[name] for name in shared if name in os.environ}
        with _locked(DEV_FILE), self.running():
            (DEV_FILE.parent / ".gitignore").write_text("*\n")
            DEV_FILE.write_text(json.dumps(settings | self.environment | {"WORKER_APP": app}))
            yield

    def _prepare(self) -> None:
        for name in ("SURREAL_PASSWORD_FILE", "VALKEY_PASSWORD_FILE"):
            file = Path(self.environment[name])
            if not file.exists() or not file.stat().st_size:  # A full disk leaves an empty one.
                _write_private(file, secrets.token_hex(24))
        password = read_secret(self.environment["VALKEY_PASSWORD_FILE"], "VALKEY_PASSWORD_FILE")
        # In a file, since a command line is there for every user to read.
        _write_private(
            configuration := self.directory / "valkey.conf",
            f'bind 127.0.0.1\nport {self.valkey.port}\nsave ""\nappendonly no\n'
            f"requirepass {json.dumps(password, ensure_ascii=False)}\n",
        )
        self.valkey.command = [programs.valkey_server(), str(configuration)]
        (self.directory / "ports").write_text(f"{self.database.port} {self.valkey.port}\n")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        file = path.open("a")
    except OSError as error:
        raise ConfigError(f"Can't write in {path.parent} ({error.strerror}).") from None
    with file:
        for _ in range(10):  # A client that is looking for us holds it for an instant.
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.02)
        else:
            raise ConfigError(f"Another `scribe-worker dev` is using {path.parent}; stop it first.")
        file.truncate(0)
        yield


def _write_private(path: Path, text: str) -> None:
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
