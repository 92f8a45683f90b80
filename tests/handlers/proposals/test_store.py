import asyncio

import pytest

from scribe_handlers.proposals import store as store_module
from scribe_handlers.proposals.model import TRACK, Comparison, Heads, ProposalError, Tracked
from scribe_handlers.proposals.startup import ensure_jobs
from scribe_handlers.proposals.store import (
    TABLES,
    ProposalStore,
    Refresh,
    Revision,
    VersionConflict,
)
from scribe_worker import QueryError, connect

REVISION = Revision("open", "Title", "feature", "main", Heads(None, None))


async def everything(site):
    return [await site.rows(table) for table in TABLES], await site.jobs.get(TRACK, site.name)


async def test_each_change_writes_a_snapshot_and_an_event_and_wakes_the_job(site, repo):
    await site.open()
    generations = {(await site.jobs.get(TRACK, "team/app")).generation}
    for action in ("edit", "close", "reopen"):
        await site.change(1, action, title="New")
        generations.add((job := await site.jobs.get(TRACK, "team/app")).generation)

    assert len(generations) == 4
    assert job.payload == {"repo": "team/app", "incarnation": ""}
    events = [(event["version"], event["kind"]) for event in await site.rows("proposal_event")]
    assert events == [(1, "opened"), (2, "edited"), (3, "closed"), (4, "reopened")]
    snapshots = await site.rows("proposal_snapshot")
    assert [row["state"] for row in snapshots] == ["open", "open", "closed", "open"]
    assert (snapshots[0]["title"], snapshots[0]["sourceHead"]) == ("feature", repo.head("feature"))


async def test_every_row_names_its_realm_and_repository(site):
    await site.open()
    for table in ("proposal", "proposal_snapshot", "proposal_event"):
        [row] = await site.rows(table)
        assert (row["realm"], row["repo"]) == (site.jobs.realm, "team/app")


async def test_a_transaction_that_fails_at_its_last_write_leaves_nothing(site):
    await site.store.get("team/app", [1])
    await site.jobs.transaction(
        'CREATE type::record("proposal_event", [$realm, "team/app", 1, 1])',
        {"realm": site.jobs.realm},
    )
    before = await everything(site)
    with pytest.raises(QueryError):
        await site.open()
    assert await everything(site) == before


async def test_a_stale_version_writes_nothing_and_wakes_nothing(site):
    stale = await site.open()
    await site.change(1, "close")
    before = await everything(site)

    with pytest.raises(VersionConflict):
        await site.store.change([(stale, REVISION)], "edited")
    late = Refresh(1, stale.version, Comparison(status="clean"))
    assert await site.store.refresh(stale.tracked, [late]) == set()
    assert await everything(site) == before


async def test_the_job_cannot_bring_back_a_deleted_proposal(site):
    opened = await site.open()
    await site.jobs.transaction("DELETE $id", {"id": (await site.rows("proposal"))[0]["id"]})
    await site.store.refresh(opened.tracked, [Refresh(1, 1, Comparison(status="clean"))])
    assert await site.rows("proposal") == []


async def test_concurrent_writers_get_distinct_numbers_and_lose_no_edit(site):
    async with connect() as other:
        stores = [site.store, ProposalStore(other)] * 3
        opened = await asyncio.gather(*(s.create(Tracked("team/app"), [REVISION]) for s in stores))
    assert sorted(proposal.number for [proposal] in opened) == [1, 2, 3, 4, 5, 6]

    await asyncio.gather(site.change(1, "edit", title="Both"), site.change(1, "draft"))
    changed = await site.get(1)
    assert (changed.title, changed.state, changed.version) == ("Both", "draft", 3)


async def test_realms_and_repositories_are_kept_apart(site):
    await site.open()
    [neighbour] = await site.store.create(Tracked("team/app2"), [REVISION])
    async with connect(realm=f"{site.jobs.realm}-2") as other:
        assert await ProposalStore(other).tracked_after("") == []
        [foreign] = await ProposalStore(other).create(Tracked("team/app"), [REVISION])
    assert (neighbour.number, foreign.number) == (1, 1)
    assert [proposal.title for proposal in await site.all()] == ["feature"]


async def test_a_merged_proposal_is_final(site):
    await site.open()
    await site.change(1, "merged")
    for action in ("edit", "draft", "ready", "close", "archive", "reopen", "merging", "merged"):
        with pytest.raises(ProposalError, match="is merged"):
            await site.change(1, action)


async def test_the_scan_restores_missing_jobs_and_disturbs_no_other(site, monkeypatch):
    monkeypatch.setattr(store_module, "PAGE", 2)
    monkeypatch.setenv("SCRIBE_STORAGE_ENDPOINT", "file:///no/such/folder")
    lost = [Tracked("team/a"), Tracked("team/a", "f" * 40), Tracked("team/a-b"), Tracked("team/z")]
    for tracked in [*lost, lost[0], lost[0], Tracked("team/waiting")]:
        await site.store.create(tracked, [REVISION._replace(state="draft")])
    await site.store.create(Tracked("team/closed"), [REVISION._replace(state="closed")])
    for name in ("a", "a-b", "z", "waiting", "closed"):
        await site.jobs.delete_jobs({"repo": f"team/{name}"})
    await site.jobs.wake(TRACK, "team/waiting", delay=300)
    waiting = await site.jobs.get(TRACK, "team/waiting")

    for queue in ("assets-index", "assets-derive"):
        async with connect(queue=queue) as assets:
            await ensure_jobs(assets)
    assert await site.jobs.count_jobs() == 1

    await ensure_jobs(site.jobs)
    found = {job.key: job for job in (await site.jobs.list_jobs()).items}
    assert found.pop("team/waiting") == waiting
    assert {key: Tracked(**job.payload) for key, job in found.items()} == {t.key: t for t in lost}


async def test_every_search_of_the_proposals_is_a_bounded_index_scan(site):
    await site.open()
    variables = {"realm": site.jobs.realm, "repo": "team/app", "job": "team/app", "first": "a"}
    variables |= dict.fromkeys(("after", "limit", "edited_limit", "page_limit"), 5)
    searches = [
        search.partition(";")[0].partition(")")[0]
        for sql in store_module.statements(store_module.__package__, "queries.surql").values()
        for search in " ".join(sql.split()).split(" FROM proposal ")[1:]
    ]
    assert len(searches) == 5
    for search in searches:
        [plan] = await site.jobs.transaction(f"SELECT * FROM proposal {search} EXPLAIN", variables)
        [scan] = plan["children"]
        assert (scan["operator"], "limit" in scan["attributes"]) == ("IndexScan", True), plan
