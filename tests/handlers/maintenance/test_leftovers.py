import random
import shutil
import tracemalloc

import msgspec
import pytest

from scribe_handlers.maintenance import leftovers, stores
from scribe_handlers.maintenance.model import LEFTOVERS, SCAN_KEY, Leftover, Report
from scribe_worker import Park, connect
from scribe_worker._model.validation import encode_payload
from tests.handlers.maintenance.stock import add_rows, fill, held, ids_in, scan
from tests.support.git_http import GitHttpServer, Reply


def found(report):
    return {leftover.repo: (leftover.state, leftover.counts) for leftover in report.leftovers}


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(stores, "BATCH", 3)
    monkeypatch.setattr(leftovers, "BATCH", 3)
    monkeypatch.setattr(leftovers, "STEPS_PER_RUN", 2)


async def test_the_report_is_exact_though_outcomes_are_lost(site, jobs, short_runs):
    gone = await fill(jobs, "team/app", jobs=4, proposals=7, asset_state=2, thumbnails=5)
    odd = await fill(jobs, "old/it's é", snapshots=3, thumbnails=1)
    await fill(jobs, "team/witness", proposals=2, thumbnails=4)
    await jobs.wake("other", "not a repository's", payload={"repo": "../nonsense"})
    async with connect(realm=f"{jobs.realm}2") as elsewhere:
        await fill(elsewhere, "team/foreign", jobs=1, proposals=1, thumbnails=1)
    for n in range(7):
        (site.root / f"zone{n % 2}/{n}.git").mkdir(parents=True)

    chance, payload, outcome = random.Random(1), {}, None
    while not isinstance(outcome, Park):
        outcome = (await site.run(LEFTOVERS, SCAN_KEY, payload)).outcome
        payload = chance.choice([payload, outcome.payload])
    report = outcome.payload
    assert found(report) == {"team/app": ("gone", gone), "old/it's é": ("gone", odd)}
    assert (report.repositories, report.gone, report.truncated) == (8, 2, False)
    totals = {store: count for store, count in report.stores.items() if count}
    assert totals == {"jobs": 5, "proposals": 9, "snapshots": 3, "asset_state": 2, "thumbnails": 10}
    assert report.skipped == {"search_documents": "OPENSEARCH_URL is not set"}
    assert await held(site, jobs, "team/app") == gone
    assert await ids_in(jobs, "maintenance_tally") == []


async def test_a_new_request_starts_over_and_so_does_a_wake_of_a_parked_scan(
    site, jobs, short_runs
):
    await fill(jobs, "team/app", proposals=7)
    while not await ids_in(jobs, "maintenance_tally"):
        await site.run(LEFTOVERS, SCAN_KEY, {"request": "first"})
    await fill(jobs, "team/app", jobs=1)
    report = await scan(site, {"request": "second"})
    assert found(report) == {"team/app": ("gone", {"jobs": 1, "proposals": 7})}
    site.repo("team/app")
    assert found(await scan(site, report)) == {}


async def test_what_cannot_be_listed_is_unverified_unless_it_can_be_read(site, jobs):
    site.repo("secret/granted")
    for repo in ("secret/granted", "secret/app", "team/app"):
        await fill(jobs, repo, proposals=1)
    with GitHttpServer(site.root) as server:
        site.set("SCRIBE_STORAGE_ENDPOINT", server.url)
        server.intercept = lambda request: (
            request.path.startswith("/secret/") and "granted" not in request.path and Reply(403)
        )
        report = await scan(site)
    assert [(x.repo, x.state) for x in report.leftovers] == [
        ("team/app", "gone"),
        ("secret/app", "unverified"),
    ]
    assert report.unlisted == {"secret": "The worker may not list namespace secret"}


async def test_an_unmounted_volume_makes_nothing_gone(site, jobs):
    await fill(jobs, "team/witness", proposals=1)
    shutil.rmtree(site.root / "team")
    site.set("SCRIBE_THUMBNAIL_DIR", "")
    report = await scan(site)
    assert (report.gone, report.unverified) == (0, 1)
    assert "mounted" in report.leftovers[0].reason
    assert set(report.skipped) == {"search_documents", "thumbnails"}


def test_a_report_too_large_for_a_payload_is_cut_and_says_so():
    report = Report()
    for n in range(400):
        name = f"{n:03}" + '"' * 190
        report.add_unlisted(name, f"The worker may not list namespace {name}")
        state = "gone" if n % 20 == 19 else "unverified"
        report.add_leftover(Leftover(f"{name}/{name}", state, {"jobs": n}, name))
    stored = msgspec.json.decode(encode_payload(report), type=Report)
    assert (stored.truncated, stored.gone, stored.unverified) == (True, 20, 380)
    assert sum(leftover.state == "gone" for leftover in stored.leftovers) == 20


@pytest.mark.heavy
@pytest.mark.timeout(900)
async def test_ten_times_the_repositories_take_no_more_memory(site, jobs):
    async def peak_with(numbers):
        names = [f"space{n // 100:03}/repository-{n}" for n in numbers]
        for n, name in zip(numbers, names, strict=True):
            if n % 1000:
                (site.root / f"{name}.git").mkdir(parents=True)
            else:
                site.repo(f"{name}-renamed")
                site.repo(f"{name.partition('/')[0]}/a-witness")
        await add_rows(jobs, "proposal", ([name, 1] for name in names))
        await scan(site)  # Imports and connections are not the scan's memory.
        tracemalloc.start()
        try:
            return await scan(site), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    _, small = await peak_with(range(1000))
    report, large = await peak_with(range(1000, 10_000))
    print(f"Peak bytes: {small} for 1,000 repositories, {large} for 10,000")
    assert (report.repositories, report.stores["proposals"], report.gone) == (10_011, 10_000, 10)
    # Holding the extra names alone would take 700 kB.
    assert large < small + 300_000
