"""`scribe_worker.testing` and the `scribe` fixture."""

import asyncio
import contextvars
import gc
import json
import os

import pytest

from scribe_worker import (
    App,
    Child,
    Client,
    ConfigError,
    Done,
    InvalidJob,
    Next,
    PublicError,
    Wait,
    Wake,
)
from scribe_worker._local.servers import _locked
from scribe_worker.settings import DEV_FILE
from scribe_worker.testing import run_handler, run_handler_async

tenant = contextvars.ContextVar("tenant")
closed = []
app = App()


@app.lifespan
async def resources():
    async with asyncio.TaskGroup():
        yield {"step": 10}
    closed.append(True)


@app.middleware
async def as_tenant(job):
    tenant.set(job.group)
    yield


@app.handler("blocking")
def blocking(job, signal):
    cursor = (job.blocking.load(int) or 0) + job.resources["step"]
    job.blocking.save(cursor, "RETURN $n", {"n": cursor}, [Wake("other", tenant.get())])
    for done in range(100):
        job.progress(done)
    children = job.blocking.children()
    return Next() if children is None else Done(children[0].result)


@app.handler("produces")
async def produces(job, signal):
    await job.client.wake("other", job.realm)
    raise KeyError("mine")


@app.handler("forgets")
def forgets(job, signal):
    if job.key == "save":
        job.save(1)
    elif job.key == "load":
        job.blocking.save(job.load(int) + 1)
    elif job.key == "children":
        job.children().sort()
    else:
        job.client.wake("other", "k")


@app.handler("forgets_async", per_slot=4)
async def forgets_async(job, signal):
    forgets(job, signal)
    return Wait([Wake("other", "k")])


@app.handler("remembers")
async def remembers(job, signal):
    assert isinstance(job.client, Client)
    unwanted = asyncio.create_task(job.client.wake("other", "k"))
    unwanted.cancel()
    await asyncio.wait([unwanted, asyncio.create_task(job.save(1))])


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("type", ["forgets", "forgets_async"])
@pytest.mark.parametrize("call", ["save", "load", "children", "client.wake"])
def test_a_run_fails_if_it_forgot_an_await(type, call):
    with pytest.raises(PublicError, match=rf"not await job\.{call}\(\)") as caught:
        run_handler(app, type, call)
    assert caught.value.code == "not_awaited"
    del caught
    gc.collect()  # Python's own warning must come during this test.


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda job, wake: Wait(wake), "in a list"),
        (lambda job, wake: job.save(1, wakes=wake), "in a list"),
        (lambda job, wake: job.blocking.save(1, wakes=wake), "in a list"),
        (lambda job, wake: job.client.wake_many(wake), "in a list"),
        (lambda job, wake: job.save(1, "RETURN 1", [wake]), "as wakes="),
        (lambda job, wake: job.client.transaction("RETURN 1", [wake]), "as wakes="),
    ],
)
def test_wakes_that_are_passed_wrongly_are_refused_with_the_right_way(slip, advice):
    slipping = App()
    slipping.handler("t")(lambda job, signal: slip(job, Wake("other", "k")))
    with pytest.raises(InvalidJob, match=advice):
        run_handler(slipping, "t")


def test_a_call_may_be_made_in_a_task_or_cancelled():
    assert run_handler(app, "remembers").saved == 1


@pytest.mark.parametrize(
    "run", [run_handler, lambda *a, **k: asyncio.run(run_handler_async(*a, **k))]
)
def test_run_handler_gives_a_blocking_handler_all_that_a_worker_would(run):
    closed.clear()
    first = run(app, "blocking", group="acme")
    assert (first.outcome, first.saved, first.progress.done) == (Next(), 10, 99)
    assert first.statements == [("RETURN $n", {"n": 10})]
    assert first.wakes == [Wake("other", "acme", queue="default")]
    child = Child(type="other", key="k", state="done", result=[1])
    second = run(app, "blocking", saved=first.saved, children=[child], resources={"step": 1})
    assert (second.outcome, second.saved) == (Done([1]), 11)
    assert closed == [True]


def test_run_handler_uses_the_fixtures_servers_and_closes_lifespans_after_an_error(scribe):
    closed.clear()
    with pytest.raises(KeyError, match="mine"):
        run_handler(app, "produces")
    assert closed == [True]
    assert scribe.jobs.get("other", scribe.jobs.realm)


def test_run_handler_wakes_nothing_in_a_running_dev(scribe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with _locked(DEV_FILE):
        DEV_FILE.write_text(json.dumps(scribe.environment))
        with pytest.raises(KeyError, match="mine"):  # The environment's servers are still used.
            run_handler(app, "produces")
        assert scribe.jobs.cancel("other", scribe.jobs.realm)

        monkeypatch.delenv("SURREAL_URL")
        with pytest.raises(ConfigError, match="fixture `scribe`"):
            run_handler(app, "produces")
        assert run_handler(app, "blocking").saved == 10
    assert scribe.jobs.count_jobs() == 0


def test_make_due_moves_only_what_time_would(scribe):
    for key, delay in (("soon", 100), ("late", 10_000), ("parked", 0)):
        scribe.jobs.wake("t", key, delay=delay)
    scribe.jobs.park("t", "parked")
    assert scribe.make_due("other") == 0
    assert scribe.make_due(within=1000) == 1
    assert [job.state for job in scribe.jobs.list_jobs().items] == ["scheduled", "parked", "due"]
    assert scribe.make_due() == 1


@app.handler("parent")
def parent(job, signal):
    return Wait([Wake("child", job.key, delay=1000)])


@pytest.mark.heavy
def test_a_parent_is_idle_while_it_waits_and_not_once_its_children_have_ended(scribe):
    scribe.jobs.wake("parent", "k")
    scribe.run_until_idle("tests.libraries.test_testing:app")
    assert scribe.jobs.get("parent", "k").state == "waiting"
    # What a child's end commits. Its parent is made due afterwards.
    scribe.jobs.transaction(
        'UPDATE background_job_wait SET state = "done" WHERE record::id(id)[0] = $realm',
        {"realm": scribe.jobs.realm},
    )
    assert scribe._due(["default"]) == [{"type": "parent", "key": "k"}]


FAILING = """
import os
from scribe_worker import App

os.environ["WORKER_REALM"] = "production"
app = App()

class Fussy(Exception):
    def __init__(self, *, text):
        super().__init__(text)

@app.handler("fussy", backoff=(500, 500))
def fussy(job, signal):
    raise Fussy(text=f"attempt {job.attempts}")

app.handler("crashes")(lambda job, signal: os._exit(3))
"""


@pytest.mark.heavy
def test_a_failure_is_shown_and_can_be_raised(scribe, tmp_path, monkeypatch, capfd):
    (tmp_path / "failing.py").write_text(FAILING)
    monkeypatch.syspath_prepend(tmp_path)
    scribe.jobs.wake("fussy", "k")
    scribe.run_until_idle("failing:app")
    assert "Fussy: attempt 0" in capfd.readouterr().err
    assert scribe.make_due() == 1
    with pytest.raises(RuntimeError, match="Fussy: attempt 1"):
        scribe.run_until_idle("failing:app", raise_errors=True)
    scribe.jobs.wake("crashes", "k", queue="second")
    with pytest.raises(RuntimeError, match="EXIT_3"):
        scribe.run_until_idle("failing:app", queue="default,second", raise_errors=True)


@pytest.mark.heavy
def test_the_testing_pages_tests_pass_each_in_a_database_of_its_own(lab, page, scribe_servers):
    page("testing.md")
    servers = {name: os.environ[name] for name in scribe_servers if name != "SURREAL_DATABASE"}
    (lab.directory / "conftest.py").write_text(
        f"import pytest\n@pytest.fixture\ndef scribe_servers():\n    return {servers}"
    )
    assert "5 passed" in lab.run("-m", "pytest", "-q", program="python").stdout


def test_the_page_on_hooks_runs_as_shown(lab, page, scribe):
    page("share-resources.md")
    scribe.jobs.wake("ledger.add", "good", payload={"n": 1})
    scribe.jobs.wake("ledger.add", "bad")
    worker = lab.start(app="tasks:app")
    assert scribe.jobs.result("ledger.add", "good", timeout=45) == 2
    assert scribe.jobs.get("ledger.audit", "good").state == "scheduled"
    worker.wait_for("run_timed", key="good")
    worker.wait_for("needs_a_look", key="bad", reason="KeyError")
