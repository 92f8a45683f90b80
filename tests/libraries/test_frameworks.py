"""The FastAPI and Django pages, run as they stand."""

import pytest

from tests.support.worker import until

pytestmark = pytest.mark.heavy

BROWSER = """
from fastapi.testclient import TestClient
from web import api

with TestClient(api) as browser:
    assert browser.get("/exports/7").status_code == 404
    assert browser.post("/exports", json={"accountId": 0}).status_code == 422
    assert browser.post("/exports", json={"accountId": 7}).status_code == 202
    while (reply := browser.get("/exports/7")).status_code == 503:
        pass
    print(reply.text)
"""

SETTINGS = """
INSTALLED_APPS = ["shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
"""

SHOPPER = """
import tasks
from django.core.management import call_command
from django.db import transaction
from shop.models import Order
from shop.orders import jobs, place_order

call_command("migrate", run_syncdb=True, verbosity=0)
with transaction.atomic():
    place_order()
    assert jobs.count_jobs() == 0
    transaction.set_rollback(True)
assert jobs.count_jobs() == 0
place_order()
assert jobs.count_jobs() == 1
Order.objects.create()  # Its wake is lost.
"""

HARSH = """
from django.db import connection
from tasks import Order, app

@app.lifespan
async def has_a_loop():
    yield {}

@app.handler("drop")
def drop(job, signal):
    Order.objects.count()
    connection.connection.close()

@app.handler("count")
async def count(job, signal):
    print(await Order.objects.filter(receipt_sent=True).acount(), "were sent")
"""


def test_fastapi_wakes_a_job_and_returns_its_result(lab, page):
    page("fastapi.md")
    lab.start(app="tasks:app")
    assert lab.run("-c", BROWSER, program="python").stdout == '{"url":"/files/7.csv"}\n'


def test_django_wakes_on_commit_sweeps_and_outlives_a_dropped_connection(lab, page, scribe):
    page("django.md")
    (lab.directory / "settings.py").write_text(SETTINGS)
    (lab.directory / "harsh.py").write_text(HARSH)
    lab.run("-c", SHOPPER, program="python")
    scribe.jobs.wake("drop", "first", priority=1)
    worker = lab.start("--concurrency", "1", app="harsh:app")
    for order in "12":
        worker.wait_for("job_completed", type="receipt.send", key=order)
    scribe.jobs.wake("count", "k")
    until(lambda: "2 were sent" in worker.log.read_text())
    assert worker.events("job_completed", type="drop")
    assert not worker.events(level="warning")
