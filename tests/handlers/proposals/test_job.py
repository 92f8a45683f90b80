"""The handler, one run at a time, on a real database and real repositories."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

from scribe_handlers.proposals import job
from scribe_handlers.settings import proposal_interval
from scribe_handlers.storage import LocalRepository, RepositoryHidden, StorageError
from scribe_worker import ConfigError, Next, Signal
from tests.support.git_http import Reply


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(job, "BATCH", 4)
    monkeypatch.setattr(job, "EDITED", 2)


@pytest.fixture
def commands(monkeypatch):
    """The git commands that comparisons run."""
    seen, git = [], LocalRepository.git

    def record(self, command, *args, **options):
        seen.append(command)
        return git(self, command, *args, **options)

    monkeypatch.setattr(LocalRepository, "git", record)
    return seen


def break_branch(repo, branch):
    """Make a branch that git can't compare, since its tree is missing. Returns the repair."""
    repo.commit(branch, {f"{branch}.txt": "text"}, parents=["feature"])
    tree = repo.git("rev-parse", f"{branch}^{{tree}}")
    file = repo.path / "objects" / tree[:2] / tree[2:]
    content = file.read_bytes()
    file.unlink()
    return lambda: file.write_bytes(content)


async def test_a_pass_over_1000_unchanged_proposals_reads_heads_20_times_and_nothing_else(
    server, site, commands
):
    await site.open_many(1000)
    await site.run_pass()
    before = await site.all()
    assert len(before) == 1000
    assert all(proposal.comparison for proposal in before)
    server.requests.clear()
    commands.clear()

    results = await site.run_pass()

    assert (server.heads_reads, server.fetches, len(server.requests), commands) == (20, 0, 20, [])
    assert await site.all() == before
    assert [result.counts for result in results] == [{}] * 20
    assert 30 <= results[-1].outcome.delay <= 33
    assert site.runner.saved == {}


async def test_a_batch_costs_one_fetch_and_five_git_commands(server, site, repo, commands):
    for number in range(8):
        repo.commit(f"topic/{number}", {f"{number}.txt": "text"}, parents=["feature"])
        await site.open(f"topic/{number}")
    assert (await site.run()).counts == {"compared": 8}
    assert (server.fetches, len(commands)) == (1, 5)


async def test_only_stale_comparisons_are_recomputed(site, repo, commands):
    repo.branch("other", "feature")
    await site.open()
    await site.open("other", draft=True)
    await site.run()
    untouched = await site.get(1)

    repo.commit("other", {"b.txt": "clash\n"})
    assert (await site.run()).counts == {"compared": 1}
    assert (await site.get(2)).comparison.conflicts == ["b.txt"]
    assert await site.get(1) == untouched

    commands.clear()
    await site.change(1, "edit", title="Only the title")
    assert ((await site.run()).counts, commands) == ({}, [])
    assert (await site.get(1)).comparison == untouched.comparison

    assert (await site.change(1, "edit", target="other")).comparison is None
    await site.run()
    assert await site.status(1) == "empty"


async def test_a_deleted_branch_is_a_status_until_it_comes_back(site, repo):
    await site.open()
    await site.open("main", "feature")
    head = repo.head("feature")
    repo.delete_branch("feature")
    assert isinstance((await site.run()).outcome, Next)
    assert [await site.status(1), await site.status(2)] == ["source_missing", "target_missing"]
    assert (await site.run()).counts == {}

    repo.branch("feature", head)
    await site.run()
    assert [await site.status(1), await site.status(2)] == ["clean", "clean"]


async def test_pinned_proposals_keep_their_comparisons_and_the_job_retires(site, repo):
    await site.open_many(5)
    await site.run()
    for number, action in enumerate(("close", "archive", "merging", "merged"), 1):
        await site.change(number, action)
    repo.commit("main", {"a.txt": "clash\n"})
    await site.run()
    assert [await site.status(number) for number in range(1, 6)] == ["clean"] * 4 + ["conflict"]

    await site.change(5, "close")
    assert (await site.run()).outcome is None
    await site.change(1, "reopen")
    await site.run()
    assert await site.status(1) == "conflict"


async def test_a_proposal_closed_during_its_comparison_stays_pinned(site, monkeypatch):
    async def close_meanwhile(*arguments):
        await site.change(1, "close")
        return await compare(*arguments)

    compare = job.compare
    monkeypatch.setattr(job, "compare", close_meanwhile)
    await site.open_many(2)
    assert (await site.run()).counts == {"compared": 1}
    assert [await site.status(1), await site.status(2)] == [None, "clean"]


async def test_the_job_retires_when_the_last_proposals_close_mid_pass(site, repo, small_batches):
    await site.open_many(6)
    assert (await site.run()).outcome.delay == 0
    shutil.rmtree(repo.path)
    for number in range(1, 7):
        await site.change(number, "close")
    assert (await site.run_pass())[-1].outcome is None
    assert site.runner.saved == {}


async def test_each_incarnation_has_its_own_job_and_an_old_one_retires(site, repo, small_batches):
    old = repo.mark_incarnation()
    await site.open_many(6)
    await site.run(f"team/app/{old}")
    before = await site.all()
    new = repo.mark_incarnation()
    await site.open()

    assert (await site.run(f"team/app/{old}")).outcome is None
    assert (await site.run(f"team/app/{new}")).counts == {"compared": 1}
    assert (await site.all())[:6] == before
    assert site.runner.saved == {}


async def test_constant_edits_are_refreshed_at_once_and_the_pass_still_ends(
    site, repo, small_batches
):
    await site.open_many(12)
    await site.run_pass()
    await site.run_pass()
    head = repo.commit("main", {"a.txt": "clash\n"})

    for turn in range(5):  # More edits than a batch takes, before every run.
        for number in (1, 2, 3):
            await site.change(number, "edit", title=f"Turn {turn}")
        latest = (9, 4, 2, 1, 3)[turn]
        await site.change(latest, "edit", source="feature")
        await site.run()
        assert (await site.get(latest)).comparison.target_head == head
        assert "pending" not in (await site.rows("proposal"))[latest - 1]
    assert {proposal.comparison.target_head for proposal in await site.all()} == {head}


async def test_a_proposal_that_fails_backs_off_alone(site, repo, small_batches):
    repair = break_branch(repo, "broken")
    await site.open("broken")
    await site.open_many(8)
    start = datetime.now(UTC)

    async def failures_at(seconds):
        results = await site.run_pass(now=start + timedelta(seconds=seconds))
        assert 30 <= results[-1].outcome.delay <= 33
        return sum(result.counts.get("failed", 0) for result in results)

    assert await failures_at(0) == 1
    failed, *others = await site.all()
    assert (failed.failure, failed.comparison) == ("git_failed", None)
    assert {proposal.comparison.status for proposal in others} == {"clean"}

    tried = [seconds for seconds in range(10, 500, 20) if await failures_at(seconds)]
    assert tried == [30, 90, 210, 450]
    assert await site.get(1) == failed

    repo.commit("feature", {"c.txt": "new"})
    assert await failures_at(500) == 0
    assert (await site.get(2)).comparison.ahead == 2

    repair()
    assert await failures_at(4100) == 0
    assert ((await site.get(1)).failure, await site.status(1)) == (None, "clean")


@pytest.mark.parametrize("change", ["push", "edit"])
async def test_a_push_or_an_edit_ends_a_proposals_backoff(site, repo, change):
    repair = break_branch(repo, "broken")
    await site.open("broken")
    await site.run()
    repair()
    assert (await site.run()).counts == {}
    if change == "push":
        repo.commit("broken", {"more.txt": "text"})
    else:
        await site.change(1, "edit", title="Try again")
    assert (await site.run()).counts == {"compared": 1}
    assert "backoff" not in (await site.rows("proposal"))[0]


async def test_the_signal_is_checked_between_proposals(site, repo, monkeypatch):
    async def stop_after_one(*arguments):
        written = await refresh(*arguments)
        if written:
            signal.set()
        return written

    signal, refresh = Signal(), job.ProposalStore.refresh
    monkeypatch.setattr(job.ProposalStore, "refresh", stop_after_one)
    break_branch(repo, "broken")  # So that the proposals are taken one at a time.
    await site.open("broken")
    await site.open("main", "feature")
    await site.open()

    assert (await site.run(signal=signal)).stopped
    assert [proposal.version for proposal in await site.all()] == [1, 1, 2]


@pytest.mark.parametrize("status", [403, 404])
async def test_a_missing_or_ungranted_repository_is_hidden(server, site, status):
    await site.open()
    server.intercept = lambda request: Reply(status)
    with pytest.raises(RepositoryHidden) as raised:
        await site.run()
    assert raised.value.code == "worker_repository_hidden"


async def test_an_outage_during_the_fetch_is_not_blamed_on_a_proposal(server, site):
    opened = await site.open()
    server.requests.clear()
    server.intercept = lambda request: Reply(503) if len(server.requests) > 1 else None
    with pytest.raises(StorageError, match="HTTP 503"):
        await site.run()
    assert await site.get(1) == opened


@pytest.mark.parametrize("text", ["4.9", "3601", "nan", "soon", "-30"])
def test_an_interval_out_of_range_is_refused(monkeypatch, text):
    monkeypatch.setenv("PROPOSAL_CHECK_INTERVAL_SECONDS", text)
    with pytest.raises(ConfigError, match="from 5 to 3600"):
        proposal_interval()


async def test_the_interval_is_a_setting(site, monkeypatch):
    monkeypatch.setenv("PROPOSAL_CHECK_INTERVAL_SECONDS", "3600")
    await site.open()
    assert 3600 <= (await site.run()).outcome.delay <= 3960
