"""After the faults: lets the work finish, reads the database, and names whatever remains."""

import json
import time
from pathlib import Path

from scribe_worker import connect_blocking
from tests.chaos import faults, rules
from tests.chaos.world import PREFIX
from tests.support.worker import alive, json_lines

MOST_SOCKETS = 12  # The database, the bell, and a pooled connection for each loop that uses Valkey.
MOST_SECONDS = 1800
PAGE_ROWS = 2000
LASTING_KEYS = {PREFIX + name for name in ("replicas", "defaults", "activity")}  # They expire.
STUCK = {"limited": "group left blocked", "parent": "parent stranded"}

PAGE = """
encoding::json::encode(
    SELECT VALUE [record::id(id), FIELDS]
    FROM type::record($table, $after>..array::append($prefix, ..)) LIMIT $limit
)
"""


class Ending:
    def __init__(self, world, patience):
        self.world = world
        self.patience = patience
        settings = {name.lower(): value for name, value in world.servers.environment.items()}
        settings["valkey_url"] = f"redis://127.0.0.1:{world.valkey.port}"
        settings |= {"surreal_namespace": "scribe", "surreal_database": "scribe"}
        self.jobs = connect_blocking(**settings, realm="default")

    def rows(self, table, prefix, fields):
        found = []
        after = prefix
        while True:
            variables = {"table": table, "prefix": prefix, "after": after, "limit": PAGE_ROWS}
            [encoded] = self.jobs.transaction(PAGE.replace("FIELDS", fields), variables)
            page = json.loads(encoded)
            found += page
            if len(page) < PAGE_ROWS:
                return found
            after = page[-1][0]

    def wait_out(self, remaining):
        """Returns what remains once it has stopped shrinking."""
        give_up_at = time.monotonic() + MOST_SECONDS
        fewest = float("inf")
        while left := remaining():
            if len(left) < fewest:
                fewest = len(left)
                deadline = time.monotonic() + self.patience
            if time.monotonic() > min(deadline, give_up_at):
                self.patience = min(self.patience, 3)  # The run has failed already.
                break
            self.world.revive()
            time.sleep(0.2 + len(left) / 1000)
        return left

    def expect_none(self, kind, remaining):
        if left := self.wait_out(remaining):
            self.world.violations.append(f"{kind}: {len(left)}, such as {left[:3]}")

    def job_rows(self, dead):
        rows = self.rows("background_job", ["default"], "!!gaveUp AND runAt > time::now() + 1d")
        return [id[1:] for id, is_dead in rows if is_dead == dead]

    def finish_jobs(self):
        """Returns whether every job is gone or dead."""
        stuck = self.wait_out(lambda: self.job_rows(dead=False))
        for type, key in stuck:
            kind = STUCK.get(type, "job never ended")
            self.world.violations.append(f"{kind}: {self.jobs.get(type, key)}")
        return not stuck

    def finish_work(self):
        world = self.world
        if self.finish_jobs():
            for seconds in faults.crowd(world, None, None, alone=True):
                time.sleep(seconds)
            if not any(crowd.alone for crowd in world.history.crowds):
                world.violations.append("crowd never lined up: with no fault in its way")
            self.finish_jobs()
        dead = self.job_rows(dead=True)
        world.history.dead = {key for _, key in dead}
        world.history.mercy_at = time.monotonic()
        (world.directory / rules.MERCY).touch()
        for type, key in dead:
            self.jobs.retry(type, key)

    def read_tables(self):
        history = self.world.history
        history.counters = {id[1]: count for id, count in self.rows("counter", ["chaos"], "count")}
        entries = self.rows("ledger", ["chaos"], "count, steps")
        history.ledger = [(id[1], count, steps) for id, count, steps in entries]
        results = self.rows("background_job_result", ["default", "parent"], "result")
        history.results = {id[2]: json.loads(result) for id, result in results}

    def stray_rows(self):
        """Parents' results are meant to last, and so is history."""
        return [
            *self.rows("background_job", ["default"], "runAt"),
            *self.rows("background_job_wait", ["default"], "state"),
            *self.rows("background_job_result", ["default", "child"], "expiresAt"),
            *self.jobs.transaction("SELECT VALUE hint FROM background_job_bell")[0],
        ]

    def stray_keys(self):
        with self.world.redis() as valkey:
            keys = set(valkey.scan_iter()) - LASTING_KEYS
            read = {"hash": valkey.hkeys, "set": valkey.smembers}
            return [
                (key.removeprefix(PREFIX), member)
                for key in keys
                for member in read.get(valkey.type(key), lambda key: valkey.zrange(key, 0, -1))(key)
            ]

    def stop_replicas(self, baseline):
        """Returns the process IDs of their children."""
        world = self.world

        def stray_descriptors():
            counts = [replica.descriptors() for replica in world.replicas]
            return [each for each in counts if each[0] > MOST_SOCKETS or each[1] > baseline]

        self.expect_none("stray descriptors", stray_descriptors)
        pids = {child.pid for replica in world.replicas for child in replica.children()}
        for replica in world.replicas:
            for seconds in faults.drain(world, replica):
                time.sleep(seconds)
        with world.redis() as valkey:
            if left := [key for key in valkey.keys() if valkey.ttl(key) == -1]:  # noqa: SIM118
                world.violations.append(f"stray keys: {left} outlast the replicas")
        return pids

    def check_processes(self, pids):
        for pid in pids:
            # A long run reuses process IDs.
            if alive(pid) and Path(f"/proc/{pid}/cwd").resolve() == self.world.directory.resolve():
                self.world.violations.append(f"stray process: {pid}")

    def read_logs(self):
        for replica, log in self.world.logs.items():
            for line in json_lines(log):
                if line.get("event") == "job_isolated":
                    self.world.history.isolated[line["key"]].add(replica)
