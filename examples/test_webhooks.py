import asyncio
import sys
import time
from collections import Counter, defaultdict

import pytest
from aiohttp import web

from examples.webhooks import DELIVER, Delivery, seconds_to_wait, send
from scribe_worker import JobDead, Wake, connect


class Endpoint:
    """Answers each tenant as its name says, and notes when it was called."""

    def __init__(self):
        self.calls = defaultdict(list)
        self.open = Counter()
        self.most_open = Counter()

    async def handle(self, request):
        tenant = request.match_info["tenant"]
        self.calls[tenant].append(time.monotonic())
        self.open[tenant] += 1
        self.most_open[tenant] = max(self.most_open[tenant], self.open[tenant])
        await asyncio.sleep(0.5 if tenant == "slow" else 0)
        self.open[tenant] -= 1
        if tenant == "busy" and len(self.calls[tenant]) == 1:
            return web.Response(status=429, headers={"Retry-After": "2"})
        return web.Response(status={"gone": 410, "broken": 500}.get(tenant, 204))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.fixture
async def endpoint():
    endpoint = Endpoint()
    site = web.Application()
    site.router.add_post("/{tenant}", endpoint.handle)
    runner = web.AppRunner(site)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    endpoint.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield endpoint
    await runner.cleanup()


@pytest.fixture
async def worker(scribe, monkeypatch):
    monkeypatch.setenv("WORKER_RETRY_MIN_SECONDS", "0.01")
    monkeypatch.setenv("WORKER_RETRY_MAX_SECONDS", "0.02")
    command = ("-m", "scribe_worker", "--app", "examples.webhooks:app")
    process = await asyncio.create_subprocess_exec(sys.executable, *command)
    yield
    process.terminate()
    await process.wait()


@pytest.mark.heavy
async def test_each_tenant_gets_its_limits_and_a_flood_delays_nobody(endpoint, worker):
    async with connect() as jobs:
        for tenant, count in (("flood", 2000), ("slow", 12)):
            delivery = Delivery(f"{endpoint.url}/{tenant}", {})
            await jobs.wake_many(
                Wake(DELIVER, f"{tenant}/{n}", delivery, group=tenant) for n in range(count)
            )
        for tenant in ("small", "busy", "gone", "broken"):
            await send(jobs, tenant, "1", Delivery(f"{endpoint.url}/{tenant}", {"paid": True}))

        for tenant, code in (("gone", "410"), ("broken", "500")):
            with pytest.raises(JobDead) as dead:
                await jobs.result(DELIVER, f"{tenant}/1", timeout=60)
            assert dead.value.code == code
    calls = endpoint.calls
    await until(lambda: [len(calls["busy"]), len(calls["slow"])] == [2, 12])
    await until(lambda: len(calls["flood"]) >= 60)

    assert [len(calls[tenant]) for tenant in ("small", "gone", "broken")] == [1, 1, 8]
    assert calls["small"][0] < calls["flood"][59]
    assert calls["busy"][1] - calls["busy"][0] >= 2
    assert endpoint.most_open["slow"] == 5
    # Requests take varying times to arrive, so this looks at three windows together.
    await until(lambda: len(calls["flood"]) > 80)
    assert calls["flood"][80] - calls["flood"][20] > 2.5


def test_retry_after_is_seconds_or_a_date():
    values = ("2", "Thu, 01 Jan 1970 00:00:00 GMT", "Fri, 01 Jan 2100 00:00:00 GMT", "soon", "")
    assert [seconds_to_wait(value) for value in values] == [2, 0, 86400, None, None]
