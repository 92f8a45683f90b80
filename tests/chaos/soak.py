"""Runs many jobs while executors are replaced, and checks that the supervisor doesn't grow."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import psutil

from scribe_worker import Wake, connect_blocking
from tests.support.servers import TestServers
from tests.support.worker import Lab, until

ROUNDS = 20
MOST_GROWTH = 0.05


def soak(directory, total):
    with TestServers(directory / "servers").running() as servers:
        lab = Lab(directory)
        worker = lab.start(
            app="tests.chaos.app:app",
            RECORD_DIR=directory,
            WORKER_EXECUTOR_MAX_JOBS=1000,
            **servers.environment,
        ).ready()
        supervisor, samples = psutil.Process(worker.pid), []
        given = {name.lower(): value for name, value in servers.environment.items()}
        try:
            with connect_blocking(**given) as jobs, worker.log.open() as log:
                counts = dict.fromkeys(("job_completed", "executor_replaced"), 0)

                def completed():
                    for line in log:
                        for event in counts:
                            counts[event] += f'"{event}"' in line
                    return counts["job_completed"]

                for round in range(1, ROUNDS + 1):
                    jobs.wake_many(Wake("noop", f"{round}.{n}") for n in range(total // ROUNDS))
                    until(lambda round=round: completed() >= round * (total // ROUNDS), 600)
                    until(lambda: len(worker.children("executor")) == 2)
                    samples.append((supervisor.memory_info().rss / 2**20, supervisor.num_fds()))
        finally:
            worker.stop()
    return counts, samples


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=500_000)
    with tempfile.TemporaryDirectory(prefix="scribe-soak-") as directory:
        counts, samples = soak(Path(directory), parser.parse_args().jobs)
    memory, descriptors = zip(*samples, strict=True)
    print(json.dumps({**counts, "mib": [round(m, 1) for m in memory], "descriptors": descriptors}))
    # The first rounds warm the allocator and the connection pool. A replacement that is under
    # way holds descriptors for a moment, so the least of several samples is compared.
    early, late = slice(2, 6), slice(-4, None)
    if max(memory[late]) > max(memory[early]) * (1 + MOST_GROWTH):
        sys.exit("The supervisor's memory grew.")
    if min(descriptors[late]) > min(descriptors[early]) + 2:
        sys.exit("The supervisor's descriptors grew.")


main()
