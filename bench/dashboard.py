"""How long the dashboard's pages take beside a million jobs, and what open tabs cost."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice

import httpx

from bench.lab import Bench, Lab
from bench.processes import running, wait_until
from bench.runs import Figures
from bench.workers import scribe
from scribe_worker import Wake
from scribe_worker._local.servers import free_port
from tests.support.worker import ROOT

SHOP = scribe("tests.web.shop", PYTHONPATH=str(ROOT), WORKER_CONCURRENCY="4")
DAY = 86400
POLL_SECONDS = 2  # As a tab does.
WATCH_SECONDS = 60
COUNTED = "No live worker serves the queue hooks"  # Only the counts can show that.
PAGES = [
    "/",
    "/jobs",
    "/jobs?state=dead",
    "/jobs?state=scheduled&type=email.send",
    "/jobs?state=running",
    "/jobs?group=shop-7",
    "/jobs?code=no_such_code",
    "/jobs?key_prefix=order/5000",
    "/job?type=invoice.charge&key=invoice/0",
    "/recurring",
]


def wakes(count: int) -> Iterator[Wake]:
    """Half are due on a queue with no worker. Of the rest, a few fail and most are for tomorrow."""
    for number in range(count):
        if number % 2:
            payload = {"order": number, "url": "https://shop.example/hooks"}
            group = f"shop-{number % 500}"
            yield Wake("webhook.deliver", f"order/{number}", payload, queue="hooks", group=group)
        elif number % 200 == 0:
            yield Wake("invoice.charge", f"invoice/{number}", {"declined": "The card has expired."})
        else:
            yield Wake("email.send", f"reminder/{number}", {"to": number}, delay=DAY)


def fill(lab: Lab, count: int) -> None:
    remaining = wakes(count)
    while batch := list(islice(remaining, 20_000)):
        lab.wake(batch)


@contextmanager
def signed_in(lab: Lab) -> Iterator[httpx.Client]:
    password = lab.folder / "web-password"
    password.write_text("only-for-a-benchmark")
    port = free_port()
    command = [lab.worker.python(), "-m", "scribe_worker", "web", "--port", str(port)]
    env = lab.env | {"WORKER_WEB_PASSWORD_FILE": str(password), "WORKER_APP": "tests.web.shop:app"}
    home = f"http://127.0.0.1:{port}"
    transport = httpx.HTTPTransport(retries=8)  # Until it listens.
    with (
        running(command, env=env, stdout=subprocess.DEVNULL),
        httpx.Client(base_url=home, headers={"Origin": home}, transport=transport) as web,
    ):
        web.post("/sign-in", data={"password": password.read_text()})
        yield web


def load(web: httpx.Client, page: str) -> float:
    began = time.monotonic()
    web.get(page).raise_for_status()
    return time.monotonic() - began


def watch(web: httpx.Client, seconds: float, page: str) -> list[float]:
    ends = time.monotonic() + seconds
    loads = []
    while time.monotonic() < ends:
        loads.append(load(web, page))
        time.sleep(POLL_SECONDS)
    return loads


def until_counted(web: httpx.Client) -> list[float]:
    """Visit every page in turn, until the overview has its counts."""
    loads = []
    while COUNTED not in web.get("/").text:
        loads += [load(web, page) for page in PAGES]
    return loads


def pages(bench: Bench) -> Figures:
    seconds = bench.sized(WATCH_SECONDS, least=2)
    with bench.lab(SHOP) as lab:
        fill(lab, bench.sized(1_000_000))
        with lab.working(), lab.client() as jobs, signed_in(lab) as web:
            wait_until(lambda: jobs.history("invoice.charge", "invoice/0"), "a failure")
            time.sleep(seconds)  # For the other failures, and the database's compaction.
            meter = lab.meter()
            time.sleep(seconds / 3)
            unwatched = meter.percent()["database"]

            began = time.monotonic()
            first_loads = [load(web, page) for page in PAGES]
            first_loads += until_counted(web)
            counted = time.monotonic() - began

            meter = lab.meter()
            with ThreadPoolExecutor(len(PAGES)) as tabs:
                watched = tabs.map(partial(watch, web, 3 * seconds), PAGES)
                loads = [each for tab in watched for each in tab]
            return {
                "counted_s": counted,
                "first_worst_s": max(first_loads),
                "tabs_p50_s": statistics.median(loads),
                "tabs_worst_s": max(loads),
                "database_unwatched_percent": unwatched,
                "database_watched_percent": meter.percent()["database"],
            }
