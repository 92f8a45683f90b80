"""What an app's module does before the fork."""

import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy
import pytest

from scribe_worker import connect_blocking
from tests.support.worker import alive, until

APP = "tests.libraries.apps.importing:app"

pytestmark = pytest.mark.heavy


class KeepsAlive(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(204)
        self.end_headers()


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), KeepsAlive) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_connection_or_thread_from_import_is_named(lab, site):
    worker = lab.start(app=APP, WARM_UP=f"http://{site}/", no_proxy="*").ready()
    assert [line["peer"] for line in worker.events("socket_opened_at_import")] == [site]
    assert [line["thread"] for line in worker.events("thread_started_at_import")] == ["resizer_0"]


@pytest.mark.parametrize("chosen", [{}, {"SEED": 1}], ids=["unseeded", "seeded"])
async def test_each_executor_draws_its_own_numbers_unless_a_seed_was_chosen(lab, jobs, chosen):
    for key in "abcd":
        await jobs.wake("draws", key)
    worker = lab.start(app=APP, WORKER_EXECUTOR_MAX_JOBS=1, **chosen)
    drawn = worker.wait_for("drawn", 4)
    assert len({line["shared"] for line in drawn}) == (1 if chosen else 4)
    assert len({line["unseeded"] for line in drawn}) == 4
    assert {line["seeded"] for line in drawn} == {numpy.random.default_rng(2**127 + 12345).random()}
    assert not worker.events(level="warning")


def test_the_worker_obeys_the_apps_dotenv_and_names_what_it_cannot(lab, monkeypatch):
    monkeypatch.delenv("WORKER_QUEUE", raising=False)
    (lab.directory / ".env").write_text("WORKER_QUEUE=mail,bulk\nWORKER_HEARTBEAT_FILE=elsewhere\n")
    with connect_blocking() as jobs:
        jobs.wake("where", "a", queue="mail")
        jobs.wake("where", "b", queue="flagged")

    worker = lab.start(app=APP).ready()
    worker.wait_for("producing", key="a", queue="mail", queues="mail,bulk")
    assert worker.events("settings_from_app", names="WORKER_QUEUE")

    worker = lab.start("--queue", "flagged", app=APP, OVERRIDE=1).ready()
    worker.wait_for("producing", key="b", queue="flagged")
    ignored = {line["setting"] for line in worker.events("setting_ignored")}
    assert ignored == {"WORKER_QUEUE", "WORKER_HEARTBEAT_FILE"}


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGQUIT], ids=lambda each: each.name)
def test_a_stop_signal_during_the_import_is_a_clean_exit(lab, number):
    (lab.directory / "slow.py").write_text("import time\nprint('here', flush=True)\ntime.sleep(99)")
    worker = lab.start(app="slow:app", prefix=("env", "--default-signal"))
    until(lambda: "here" in worker.log.read_text())
    worker.signal(number)
    assert worker.process.wait(30) == 0


async def test_the_template_and_executors_outlast_sigquit(lab, jobs):
    worker = lab.start(app=APP).ready()
    await jobs.wake("draws", "a")
    worker.wait_for("drawn")
    children = worker.children()
    for child in children:
        os.kill(child.pid, signal.SIGQUIT)
    await jobs.wake("draws", "b")
    worker.wait_for("drawn", 2)
    assert all(alive(child.pid) for child in children)
