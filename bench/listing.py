"""The database's memory while large jobs are listed."""

import re
import time
from pathlib import Path

from bench.lab import Bench
from bench.runs import Figures
from bench.workers import SCENARIOS
from scribe_worker import Wake
from tests.support.servers import restart

PAYLOAD = {"items": [{"a": 1}] * 7900}  # 62 KiB as JSON, and far more once it is parsed.


def peak_memory(bench: Bench) -> Figures:
    count = bench.sized(200, least=4)
    with bench.lab(SCENARIOS) as lab:
        database = lab.servers.local.database
        lab.wake(Wake("job", str(number), PAYLOAD) for number in range(count))
        writing = _mib(database.process.pid, "VmHWM")
        # Or the listing could hide in memory that the writes had left to the allocator.
        database.stop()
        restart(database)
        pid = database.process.pid
        with lab.client() as jobs:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
            before = _mib(pid, "VmRSS")
            began = time.monotonic()
            page = jobs.list_jobs()
            listed = len(page.items)
            while page.after is not None:
                page = jobs.list_jobs(after=page.after)
                listed += len(page.items)
            seconds = time.monotonic() - began
        if listed != count:
            raise RuntimeError(f"Listed {listed} of {count} jobs.")
        return {
            "before_mib": before,
            "peak_mib": _mib(pid, "VmHWM"),
            "listing_s": seconds,
            "peak_while_writing_mib": writing,
        }


def _mib(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) / 1024
