import selectors
import threading
import time

import pytest

from tests.supervisor.replica import Replica


@pytest.fixture(autouse=True)
def moved_clock(monkeypatch):
    """Time stands still until every task waits, and then jumps to the next timer.

    So `asyncio.sleep(30)` in a test takes no time, and the same things happen in every run.
    """
    thread = threading.get_ident()
    real_monotonic = time.monotonic
    real_select = selectors.DefaultSelector.select
    now = 1000.0

    def monotonic():
        return now if threading.get_ident() == thread else real_monotonic()

    def select(selector, timeout=None):
        nonlocal now
        if threading.get_ident() != thread:
            return real_select(selector, timeout)
        ready = real_select(selector, 0)
        if not ready:
            assert timeout is not None, "every task waits, and no timer is set"
            now += timeout + 1e-7  # A real clock never gives the same time twice either.
        return ready

    monkeypatch.setattr(time, "monotonic", monotonic)
    monkeypatch.setattr(selectors.DefaultSelector, "select", select)


@pytest.fixture
async def start(moved_clock, monkeypatch):
    """Starts a replica: `await start(concurrency=2, policies={"t": Policy()})`."""
    replicas = []

    async def start(**options):
        replicas.append(Replica(monkeypatch, **options))
        await replicas[-1].start()
        return replicas[-1]

    yield start
    for replica in replicas:
        await replica.close()


@pytest.fixture
async def replica(start):
    return await start()
