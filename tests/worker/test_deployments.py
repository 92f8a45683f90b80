"""A worker on Valkey as it is deployed."""

import pytest

from scribe_worker import Wake, connect_blocking
from tests.support import valkey
from tests.support.worker import until

pytestmark = pytest.mark.heavy


@pytest.fixture
def deploy(lab, tmp_path, monkeypatch, request):
    with valkey.DEPLOYMENTS[request.param](tmp_path / ".") as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        with connect_blocking() as jobs:
            yield jobs


@pytest.mark.parametrize("deploy", valkey.DEPLOYMENTS, indirect=True)
def test_hints_leases_and_reports_work(lab, deploy):
    worker = lab.start(WORKER_DISPATCH_RATE=1).ready()  # Too slow to stand in for the hints.
    deploy.wake_many(Wake("plain", str(n)) for n in range(200))
    worker.wait_for("job_completed", 200)
    assert len(lab.json("status")[0]["replicas"]) == 1
    assert worker.stop() == 0
    assert not worker.events("valkey_error")
    assert valkey.PASSWORD not in worker.log.read_text()


@pytest.mark.parametrize("deploy", ["tls"], indirect=True)
def test_an_untrusted_certificate_is_refused(lab, deploy):
    checks = lab.json("doctor", "--app", "tests.support.app:app", code=1, VALKEY_CA_FILE="")
    assert "CERTIFICATE_VERIFY_FAILED" in checks[-1]["detail"]


@pytest.mark.parametrize("deploy", ["cluster"], indirect=True)
def test_the_queues_slot_moves_under_load_and_each_job_runs_once(lab, deploy):
    key = f"scribe:{{scribe/scribe/{deploy.realm}/default}}:"
    workers = [lab.start(WORKER_LEASE_SECONDS=20, WORKER_RENEW_SECONDS=0.5) for _ in range(2)]
    deploy.wake("gated", "long")
    lab.wait_runs("long")
    for move in range(6):
        deploy.wake_many(Wake("blocking", f"{move}.{n}", {"sleep": 0.002}) for n in range(300))
        lab.wait_runs(count=300 * move + 100)
        source = valkey.owner_of(key)
        valkey.move_slot(key, source, next(p for p in valkey.cluster_ports() if p != source))
        assert valkey.owner_of(key) != source
    lab.open_gate("long")
    until(lambda: deploy.count_jobs() == 0)
    assert [worker.stop() for worker in workers] == [0, 0]
    assert len(lab.runs()) == 1801
    assert not any(worker.events("lease_lost") for worker in workers)
