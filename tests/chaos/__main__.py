"""Runs three replicas and two producers through seeded faults, then checks every promise."""

import argparse
import json
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos import checker
from tests.chaos.faults import FAULTS, targets
from tests.chaos.world import World
from tests.support.servers import TestServers, query
from tests.support.worker import alive, json_lines, until

SETTLE_SECONDS = 180
MOST_SOCKETS = 12  # The database, the bell, and a pooled connection for each loop that uses Valkey.


def inflict(world, options, committed):
    """Start a fault every so often, several at once, until both totals are reached."""
    chance, done = random.Random(options.seed), Counter()
    active = {}  # Target -> (when to resume, the fault).
    deck, deadline, next_at = [], time.monotonic() + options.most_seconds, 0
    while True:
        now = time.monotonic()
        for target, (at, fault) in list(active.items()):
            if at <= now and (seconds := next(fault, None)) is not None:
                active[target] = (time.monotonic() + seconds, fault)
            elif at <= now:
                del active[target]
        for replica in world.replicas:
            if replica not in active and replica.worker.process.poll() is not None:
                world.violations.append(f"replica {replica.name} exited by itself")
                replica.start()
        if now >= next_at:
            next_at = now + chance.uniform(0.5, 1.5) * options.every
            if now > deadline or (done.total() >= options.faults and committed() >= options.wakes):
                if not active:
                    return done
                continue
            deck = deck or chance.sample(options.only, len(options.only))  # Each gets its turn.
            kind, fault = FAULTS[deck[-1]]
            free = [target for target in targets(world, kind) if target not in active]
            if len(free) > (kind == "replica"):  # One replica is always left to take over.
                target = chance.choice(free)
                active[target] = (0, fault(world, target, random.Random(chance.random())))
                done[deck.pop()] += 1
        time.sleep(0.01)


def leftovers(world, baseline):
    """Wait for the queue to empty, stop the replicas, and name whatever remains."""
    found = []

    def expect(what, remaining):
        try:
            until(lambda: not remaining() or time.sleep(0.2), 1 if found else SETTLE_SECONDS)
        except AssertionError:
            found.append(f"{what}: {remaining()}")

    with world.servers.redis() as valkey:
        rows = "SELECT * FROM background_job LIMIT 3"
        expect("jobs that never ended", lambda: query(world.servers.environment, rows)[0])
        lasting = (":replicas", ":activity")
        expect("stray keys", lambda: [k for k in valkey.scan_iter() if not k.endswith(lasting)])
        expect(
            "stray descriptors",
            lambda: [
                counts
                for counts in (replica.descriptors() for replica in world.replicas)
                if counts[0] > MOST_SOCKETS or counts[1] > baseline
            ],
        )
        pids = [child.pid for each in world.replicas for child in each.worker.children()]
        if (codes := [replica.worker.stop() for replica in world.replicas]) != [0, 0, 0]:
            found.append(f"exit codes {codes}")
        expect("stray keys", lambda: [k for k in valkey.scan_iter() if not k.endswith(":activity")])
    pids += {mark["pid"] for mark in json_lines(world.directory / "runs.jsonl") if "pid" in mark}
    found += [f"stray process {pid}" for pid in pids if alive(pid) and _is_ours(pid, world)]
    return found


def _is_ours(pid, world):
    """A long run reuses process IDs."""
    return Path(f"/proc/{pid}/cwd").resolve() == world.directory.resolve()


def run(world, options):
    until(lambda: all(replica.worker.heartbeat.exists() for replica in world.replicas))
    until(lambda: all(len(replica.worker.children("executor")) == 4 for replica in world.replicas))
    baseline = max(replica.descriptors()[1] for replica in world.replicas)
    environment = world.lab.environment(world.environment | world.producer_links.environment)
    producers = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.chaos.producer", name, str(options.seed)], env=environment
        )
        for name in "ab"
    ]

    def committed():
        records = [path.read_bytes() for path in world.directory.glob("wakes-*")]
        return sum(record.count(b"\n") - record.count(b"null") for record in records)

    began = time.monotonic()
    try:
        faults = inflict(world, options, committed)
    finally:
        for producer in producers:
            producer.terminate()
    violations = [f"a producer exited with {p.returncode}" for p in producers if p.wait(120)]
    if faults.total() < options.faults or committed() < options.wakes:
        violations.append(f"out of time after {options.most_seconds} s")
    violations += world.violations + leftovers(world, baseline)

    everything = "encoding::json::encode(SELECT VALUE [record::id(id), count] FROM counter)"
    counters = dict(json.loads(query(world.servers.environment, everything)[0]))
    wakes = [wake for path in world.directory.glob("wakes-*") for wake in json_lines(path)]
    runs = checker.runs_from(json_lines(world.directory / "runs.jsonl"))
    broken, excused = checker.check(runs, wakes, counters, world.losses, world.freezes)
    return violations + broken, {
        "seed": options.seed,
        "seconds": round(time.monotonic() - began),
        "wakes": sum(counters.values()),
        "rolled_back": sum(wake["count"] is None for wake in wakes),
        "keys": len(counters),
        "runs": len(runs),
        "faults": faults.total(),
        "by_fault": dict(sorted(faults.items())),
        "excused_overlaps": excused,
    }


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the choices, not the timing")
    parser.add_argument("--wakes", type=int, default=3000, help="at least this many (3000)")
    parser.add_argument("--faults", type=int, default=26, help="at least this many (26)")
    parser.add_argument("--every", type=float, default=1.0, help="seconds between faults (1)")
    parser.add_argument("--most-seconds", type=int, default=3600, help="then give up (3600)")
    parser.add_argument("--only", nargs="+", choices=FAULTS, default=list(FAULTS), metavar="FAULT")
    parser.add_argument("--remove", choices=["generation", "token"], help="a check, to see it fail")
    parser.add_argument("--surreal", metavar="BINARY", help="use this SurrealDB server")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    directory = Path(tempfile.mkdtemp(prefix="scribe-chaos-"))
    settings = {"CHAOS_SEED": options.seed, "CHAOS_REMOVE": options.remove or ""}
    with TestServers(directory / "servers", options.surreal).running() as servers:
        world = World(directory, servers, settings | {"WORKER_REALM": "default"})
        try:
            violations, summary = run(world, options)
        finally:
            for worker in world.lab.workers:
                worker.process.kill()
    print(json.dumps(summary | {"violations": len(violations)}))
    for kind, count in Counter(each.partition(":")[0] for each in violations).items():
        print(f"FAILED, {count} of:", next(each for each in violations if each.startswith(kind)))
    if violations:
        sys.exit(f"The records and logs are in {directory}")
    shutil.rmtree(directory)


main()
