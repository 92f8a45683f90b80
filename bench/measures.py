"""One run of each measure that goes through a whole worker."""

import time
from collections.abc import Collection
from pathlib import Path

import psutil
from redis import Redis

from bench.lab import OURS, PEERS, new_lab

IDLE_SECONDS = 8


def per_second(times_ns: Collection[int]) -> float:
    return (len(times_ns) - 1) * 1e9 / (max(times_ns) - min(times_ns))


def drain(name: str, backlog: int | None = None) -> dict[str, float]:
    """From the first job's start to the last one's. A first enqueue connects, so it is left out."""
    ids = range(backlog or PEERS[name].backlog)
    with new_lab(name) as lab:
        if name == OURS:
            began, ended = lab.send(ids, "job")
            found = {"wake_many_per_s": len(ids) * 1e9 / (ended - began)}
        else:
            found = {"enqueue_per_s": per_second(lab.send(ids)[1:])}
        lab.analyze()
        with lab.worker():
            return found | {"drain_per_s": per_second(lab.starts(len(ids)).values())}


def single_wakes() -> dict[str, float]:
    with new_lab(OURS) as lab:
        return {"enqueue_per_s": per_second(lab.send(range(5000))[1:])}


def idle(name: str) -> dict[str, float]:
    """An idle worker's cost, then the time from an enqueue call to its handler, 200 times."""
    with new_lab(name) as lab:
        lab.send(range(10))
        with lab.worker() as worker:
            lab.starts(10)
            time.sleep(2)
            tree = [root := psutil.Process(worker.pid), *root.children(True)]
            before = _cpu_seconds(tree)
            time.sleep(IDLE_SECONDS)
            cpu = (_cpu_seconds(tree) - before) / IDLE_SECONDS
            memory = sum(process.memory_full_info().pss for process in tree)
            ids = range(10, 211)
            sent = lab.send(ids, 0.02)
            starts = lab.starts(ids.stop)
    latency = sorted((starts[id] - at) / 1e6 for id, at in zip(ids[1:], sent[1:], strict=True))
    return {
        "latency_p50_ms": latency[99],
        "latency_p99_ms": latency[197],
        "idle_pss_mb": memory / 1e6,
        "idle_cpu_percent": cpu * 100,
    }


def _cpu_seconds(tree: list[psutil.Process]) -> float:
    """From the scheduler's nanoseconds; the usual 10 ms ticks are too coarse for idling."""
    files = (file for each in tree for file in Path(f"/proc/{each.pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def cpu_per_job() -> dict[str, float]:
    """Each process's microseconds for one job, over the last 40,000 of a drain of 50,000."""
    with new_lab(OURS) as lab:
        servers = psutil.Process().children()
        (database,) = (server for server in servers if "database" in server.cmdline())
        lab.send(range(50_000), "job")
        with lab.worker() as worker:
            parts = {
                "database": [database],
                "valkey": [server for server in servers if server != database],
                "supervisor": [psutil.Process(worker.pid)],
            }
            left = 50_000 - len(lab.pairs(10_000))
            before = {name: _cpu_seconds(part) for name, part in parts.items()}
            lab.pairs(50_000)
            return {
                f"{name}_us": (_cpu_seconds(part) - before[name]) * 1e6 / left
                for name, part in parts.items()
            }


def wiped(rate: int) -> dict[str, float]:
    """With no hints left, every job has to come through the dispatcher."""
    count = 10 * rate or 5000
    with new_lab(OURS) as lab:
        lab.send(range(count), "job")
        password = Path(lab.env["VALKEY_PASSWORD_FILE"]).read_text()
        with Redis.from_url(lab.env["VALKEY_URL"], password=password) as valkey:
            valkey.flushall()
        with lab.worker(WORKER_DISPATCH_RATE=str(rate)):
            # A capped second's rows all start at once, so the last second's would flatter it.
            times = sorted(lab.starts(count).values())[: count - rate + 1]
    return {"drain_per_s": per_second(times)}


def slots_busy() -> dict[str, float]:
    """100 ms jobs on 16 slots, between the 16th start and the last start."""
    with new_lab(OURS) as lab:
        lab.send(range(1600), "slow")
        with lab.worker(WORKER_CONCURRENCY="16"):
            runs = sorted(lab.pairs(1600))
    first, last = runs[15][0], runs[-1][0]
    busy = sum(max(0, min(ended, last) - max(began, first)) for began, ended in runs)
    return {"busy_percent": 100 * busy / (16 * (last - first))}
