"""What an app makes at import, and a fork then shares, loses or repeats."""

import gc
import os
import secrets
import socket
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

ADVICE = "make it in an @app.lifespan, or on first use"

# These libraries start their threads again after a fork, or need them only in the parent.
_FORK_AWARE = ("opentelemetry.", "sentry_sdk.", "loguru.")


@dataclass
class Inherited:
    sockets: list[str] = field(default_factory=list)  # The address at each one's other end.
    threads: list[str] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)  # numpy's, where the app chose no seed.

    def warnings(self) -> list[str]:
        shared = [
            f"A connection to {peer} was opened at import, so executors would share it "
            f"and read each other's replies; {ADVICE}."
            for peer in self.sockets
        ]
        lost = [
            f"The thread {name} was started at import, so no executor has it "
            f"and whatever waits for it hangs; {ADVICE}."
            for name in self.threads
        ]
        return shared + lost

    def reseed(self) -> None:
        """Give this process random numbers of its own, as Python does for `random`."""
        for generator in self.generators:
            generator.state = type(generator)().state


@contextmanager
def watching() -> Iterator[Inherited]:
    """Import the app inside this. The value is filled in at its end."""
    found = Inherited()
    sockets = _sockets()
    threads = threading.enumerate()
    with _noting_entropy() as entropy:
        yield found
    if _sockets().keys() - sockets.keys():
        gc.collect()  # Closes the connections that nothing refers to any more.
    for inode, descriptor in _sockets().items():
        if inode not in sockets and (peer := _peer(descriptor)):
            found.sockets.append(peer)
    for thread in threading.enumerate():
        owner = str(getattr(getattr(thread, "_target", None), "__module__", ""))
        if thread not in threads and not owner.startswith(_FORK_AWARE):
            found.threads.append(thread.name)
    found.generators = _unseeded_generators(entropy)


def _sockets() -> dict[int, int]:
    """This process's sockets, as descriptors by inode."""
    found = {}
    with suppress(OSError):
        for name in os.listdir("/dev/fd"):  # noqa: PTH208
            with suppress(OSError):  # The listing's own descriptor has closed.
                status = os.fstat(int(name))
                if stat.S_ISSOCK(status.st_mode):
                    found[status.st_ino] = int(name)
    return found


def _peer(descriptor: int) -> str | None:
    """Where a connection leads. Datagrams, as to statsd or syslog, are safe to share."""
    blocking = os.get_blocking(descriptor)
    try:
        with socket.socket(fileno=os.dup(descriptor)) as copy:
            if copy.type != socket.SOCK_STREAM:
                return None
            peer = copy.getpeername()
    except OSError:
        return None
    finally:
        os.set_blocking(descriptor, blocking)  # A default timeout changes it, for the original too.
    return f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else os.fsdecode(peer)


@contextmanager
def _noting_entropy() -> Iterator[list[int]]:
    """Note the seeds that numpy draws for itself. Nothing else tells them from chosen ones."""
    drawn: list[int] = []
    original = secrets.randbits

    def randbits(k: int) -> int:
        value = original(k)
        if secrets.randbits is randbits:  # numpy keeps this function after the import has ended.
            drawn.append(value)
        return value

    secrets.randbits = randbits
    try:
        yield drawn
    finally:
        secrets.randbits = original


def _unseeded_generators(entropy: list[int]) -> list[Any]:
    if "numpy.random" not in sys.modules:
        return []
    kind = sys.modules["numpy.random"].BitGenerator
    unseeded = []
    for each in gc.get_objects():
        if issubclass(type(each), kind):  # `isinstance` would wake lazy proxies, such as Django's.
            seed = getattr(each._seed_seq, "entropy", None)
            if isinstance(seed, int) and seed in entropy:
                unseeded.append(each)
    return unseeded
