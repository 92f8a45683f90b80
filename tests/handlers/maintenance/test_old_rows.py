"""Rows that version 0.1 wrote in the middle of its work, met by a real worker."""

import json

import pytest

from scribe_handlers.api import Admin
from scribe_handlers.assets import state
from scribe_handlers.assets.thumbnails import Thumbnails
from scribe_handlers.maintenance.model import LEFTOVERS, PURGE, SCAN_KEY
from tests.handlers.maintenance.stock import fill, held, ids_in, install
from tests.support.site import picture
from tests.support.worker import eventually


async def put(jobs, table, id, **fields):
    await install(jobs)
    variables = {"table": table, "id": [jobs.realm, *id], "fields": json.dumps(fields)}
    sql = "CREATE type::record($table, $id) CONTENT encoding::json::decode($fields)"
    await jobs.transaction(sql, variables)


@pytest.mark.heavy
async def test_each_job_goes_on_from_its_old_row(site, jobs, lab):
    admin = Admin(jobs)
    repo = site.repo("team/live", {"a.png": picture("red"), "b.png": picture("blue")})
    repo.commit("topic", {"c": ""}, parents=["main"])
    await admin.proposals.open("team/live", "topic", "main")
    await put(jobs, "proposal_pass", ["team/live", ""], after=50, failed=True)

    current = {"base": None, "target": repo.head("main"), "position": 1, "total": 2}
    folder = Thumbnails(jobs.realm).identity()
    progress = {"destination": folder, "stamp": 5, "commit": None, "current": current}
    await put(jobs, "asset_state", ["team/live", "assets.derive"], version="a", state=progress)
    await admin.assets.enable("team/live", only="derive")

    await fill(jobs, "team/gone", snapshots=2)
    ledger = {"removed": {"proposals": 7}, "passes": 1, "store": "snapshots", "cursor": None}
    ledger |= {"dirty": ["proposals"], "pending": []}
    await put(jobs, "maintenance_progress", [PURGE.name, "team/gone"], version="b", state=ledger)
    await jobs.wake(PURGE.name, "team/gone", payload={"target": "team/gone"})

    await put(
        jobs, "maintenance_tally", [SCAN_KEY, "team/old"], repo="team/old", counts={"jobs": 3}
    )
    position = {"report": {"request": "r", "state": "verifying"}, "store": None, "cursor": None}
    await put(jobs, "maintenance_progress", [LEFTOVERS.name, SCAN_KEY], version="c", state=position)
    await jobs.wake(LEFTOVERS.name, SCAN_KEY, payload={"request": "r"})

    async def caught_up():
        progress = await state.load(jobs, "team/live", "assets.derive")
        proposal = await admin.proposals.get("team/live", 1)
        return progress.commit and proposal.comparison and not await ids_in(jobs, "proposal_pass")

    lab.start(app=None)
    lab.start("--queue", "assets-derive", app=None)
    await eventually(caught_up)
    assert list(site.thumbnails("team/live")) == [repo.git("rev-parse", "main:b.png")]
    purge = await admin.last_purge("team/gone").wait()
    assert purge.removed == {"proposals": 7, "snapshots": 2}
    assert await held(site, jobs, "team/gone") == {}
    report = await admin.last_scan().wait()
    assert [(each.repo, each.counts) for each in report.leftovers] == [("team/old", {"jobs": 3})]
    assert await ids_in(jobs, "maintenance_progress") == []
