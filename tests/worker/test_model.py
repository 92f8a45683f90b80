"""The real store and queue against a model of a few lines, through seeded random histories."""

import asyncio
import uuid

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    initialize,
    invariant,
    multiple,
    rule,
    run_state_machine_as_test,
)

from scribe_worker import Failure, Wake
from scribe_worker._backend import Backend
from scribe_worker._model.rows import Write
from scribe_worker._model.wakes import check
from scribe_worker._queue.protocol import Then
from scribe_worker._store.protocol import Fate
from scribe_worker._store.surreal.store import SurrealStore
from scribe_worker.records import NEVER, JobId
from scribe_worker.settings import Settings
from tests.contracts import queues

SETTINGS = settings(
    max_examples=25,
    stateful_step_count=30,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
IDS = st.sampled_from([JobId("t", "a"), JobId("t", "b"), JobId("u", "a")])
PAYLOADS = st.sampled_from([None, {"n": 1}, {"n": None}])
DUE, LATER, PARKED = range(3)


def explore(machine):
    with asyncio.Runner() as runner:
        servers = runner.run(Backend(Settings.load()).ready())
        try:
            run_state_machine_as_test(lambda: machine(runner.run, servers), settings=SETTINGS)
        finally:
            runner.run(servers.close())


class Store(RuleBasedStateMachine):
    runs = Bundle("runs")

    def __init__(self, run, servers):
        super().__init__()
        self.run = run
        store = SurrealStore(servers.database, uuid.uuid4().hex, lambda *_: None)
        self.store = store.jobs
        self.table = store.records
        self.model = {}  # A job's dict is replaced at each write, so its identity is a generation.

    @initialize(id=IDS)
    def begin(self, id):
        self.wake(id, None, DUE)

    @rule(id=IDS, payload=PAYLOADS, when=st.sampled_from([DUE, LATER]))
    def wake(self, id, payload, when):
        self.run(
            self.store.wake(
                [check(Wake(*id, payload, when * 1000), "q")], self.run(self.store.now())
            )
        )
        old = self.model.get(id, {"when": when, "payload": {}, "attempts": 0})
        self.model[id] = old | {
            "when": min(when, old["when"]),
            "payload": payload or old["payload"],
        }

    @rule(id=IDS, payload=PAYLOADS)
    def ensure(self, id, payload):
        self.run(self.store.ensure([check(Wake(*id, payload), "q")], None))
        self.model.setdefault(id, {"when": DUE, "payload": payload or {}, "attempts": 0})

    @rule(target=runs)
    def read(self):
        reading = self.run(self.store.read([*self.model, JobId("t", "never")]))
        rows = [row for row in reading.rows if row.run_at <= reading.now]
        due = [(id, job) for id, job in self.model.items() if job["when"] == DUE]
        assert [(row.type, row.key) for row in rows] == [id for id, _ in due]
        return multiple(*((*each, row) for each, row in zip(due, rows, strict=True)))

    @rule(ran=runs, then=st.sampled_from(["retire", "fail", DUE, LATER, PARKED]))
    def settle(self, ran, then):
        id, job, row = ran
        write = Write(row=row, read_at=row.run_at, retire=then == "retire")
        if then == "fail":
            write.attempts, write.failure, then = (
                job["attempts"] + 1,
                Failure(error_class="E"),
                LATER,
            )
        write.delay, write.at = 1000 * (then == LATER), NEVER if then == PARKED else None
        fresh = self.model.get(id) is job
        assert self.run(self.store.settle([write])) == [Fate.APPLIED if fresh else Fate.STALE]
        if fresh and write.retire:
            del self.model[id]
        elif fresh:
            self.model[id] = job | {"when": then, "attempts": write.attempts}

    @invariant()
    def rows_match(self):
        page = self.run(self.table.page())
        now = self.run(self.store.now())
        assert self.model == {
            (job.type, job.key): {
                "when": job.parked + (job.run_at > now),
                "payload": job.payload,
                "attempts": job.attempts,
            }
            for job in page.items
        }
        assert all(bool(job.attempts) == bool(job.failure) for job in page.items)


class Queue(RuleBasedStateMachine):
    leases = Bundle("leases")

    def __init__(self, run, servers):
        super().__init__()
        self.run = run
        self.queue = servers.queue(uuid.uuid4().hex)
        self.ready, self.owners, self.again, self.expired = set(), {}, set(), set()

    @rule(id=IDS)
    def enqueue(self, id):
        new = id not in self.ready and id not in self.owners
        assert self.run(queues.enqueue(self.queue, id)) == new
        (self.again if id in self.owners else self.ready).add(id)

    @rule(target=leases, most=st.integers(1, 3), brief=st.booleans())
    def claim(self, most, brief):
        token = uuid.uuid4().hex
        claimed = self.run(queues.claimed(self.queue, token, 0 if brief else 1000, most))
        ids = queues.ids_of(claimed)
        assert set(claimed.recovered) == self.expired
        for id in claimed.recovered:
            self.end(id, requeue=True)
        assert len(ids) == min(most, len(self.ready))
        for id in ids:
            self.ready.remove(id)
            self.owners[id] = token
        self.expired = set(ids) if brief else set()
        assert claimed.more == bool(self.ready)
        return multiple(*((id, token) for id in ids))

    @rule(lease=leases)
    def renew(self, lease):
        id, token = lease
        kept = self.owners.setdefault(id, token) == token
        assert self.run(queues.renew(self.queue, id, token, 1000)) == kept
        if kept:
            self.expired.discard(id)
            self.again |= self.ready & {id}
            self.ready.discard(id)

    @rule(lease=leases, then=st.sampled_from(["done", "back", "front"]))
    def finish(self, lease, then):
        id, token = lease
        owned = self.owners.get(id) == token
        assert self.run(queues.finish(self.queue, id, token=token, then=Then(then))) == owned
        if owned:
            self.end(id, requeue=then != "done" or id in self.again)

    @rule()
    def wipe(self):
        self.run(queues.lose(self.queue, *self.run(queues.keys_of(self.queue))))
        self.ready, self.owners, self.again, self.expired = set(), {}, set(), set()

    def end(self, id, requeue):
        del self.owners[id]
        self.again.discard(id)
        self.expired.discard(id)
        if requeue:
            self.ready.add(id)


def test_the_store_follows_its_model(scribe):
    explore(Store)


def test_the_queue_follows_its_model(scribe):
    explore(Queue)
