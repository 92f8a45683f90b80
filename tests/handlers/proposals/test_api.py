"""The Python API, and the code that its page and the hook's page show."""

import asyncio
import inspect
import os
import re

import pytest

from scribe_handlers import api
from scribe_handlers.api import (
    Admin,
    NewProposal,
    NoSuchProposal,
    NumberTaken,
    ProposalError,
)
from scribe_handlers.proposals.model import TRACK
from scribe_handlers.proposals.store import TABLES
from tests.support.git import Repo
from tests.support.worker import BIN, ROOT, eventually, until

PAGE = (ROOT / "docs/built-in/python-api.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
HOOK_PAGE = (ROOT / "docs/built-in/proposals.md").read_text()
HOOK_ENV, DEV_HOOK_ENV = re.findall(r"```sh\n(PATH=.*?)```", HOOK_PAGE, re.DOTALL)


@pytest.fixture
async def admin(site):
    async with Admin() as opened:
        yield opened


def example(number):
    names = {}
    exec(EXAMPLES[number], names)
    return names


async def generations(jobs):
    return {(job.type, job.key): job.generation for job in (await jobs.list_jobs()).items}


async def test_many_open_under_their_hosts_numbers_with_one_read(server, admin, site):
    numbers = [40, None, 7, None]
    new = [NewProposal("feature", "main", f"Title \0 {n}", number=n) for n in numbers]
    opened = await admin.proposals.open_many("team/app", new)
    assert [proposal.number for proposal in opened] == [40, 41, 7, 42]
    assert [proposal.title for proposal in opened] == [each.title for each in new]
    assert server.heads_reads == 1
    assert len(await site.rows("proposal_snapshot")) == 4
    assert (await site.run()).counts == {"compared": 4}
    assert set(await admin.proposals.get_many("team/app", [7, 8, 42])) == {7, 42}
    largest = await admin.proposals.open("team/app", "feature", "main", number=2**53)
    assert await admin.proposals.get("team/app", 2**53) == largest


async def test_a_call_that_is_refused_writes_none_of_its_proposals(admin, site):
    proposals = admin.proposals
    await proposals.open("team/app", "feature", "main", number=7)
    await proposals.open("team/app", "feature", "main", number=8, draft=True)
    before = [await site.rows(table) for table in TABLES], await generations(site.jobs)
    good = NewProposal("feature", "main", number=1)

    with pytest.raises(NumberTaken, match="proposal 7 already"):
        await proposals.open_many("team/app", [good, NewProposal("feature", "main", number=7)])
    with pytest.raises(NoSuchProposal):
        await proposals.change_many("team/app", [7, 9], "close")
    for call, reason in [
        (proposals.open_many("team/app", [good, good]), "given twice"),
        (proposals.open_many("team/app", [good, NewProposal("nope", "main")]), "no branch"),
        (proposals.open_many("team/app", iter(lambda: good, None)), "up to 500"),
        (proposals.open("team/app", "feature", "main", number="9"), "whole number"),
        (proposals.open("team/app", "feature", "main", number=0), "whole number"),
        (proposals.open("team/app", "refs/pull/1/head", "main"), "no branch"),
        (proposals.change_many("team/app", [7, 8], "merged"), "8 is draft"),
        (proposals.change("team/app", 7, "merge"), "An action is one of"),
        (proposals.change("team/app", 7, "close", source="nope"), "takes no new branch"),
        (proposals.page("team/app", states="open"), "must be a list"),
    ]:
        with pytest.raises(ProposalError, match=reason):
            await call
    assert ([await site.rows(table) for table in TABLES], await generations(site.jobs)) == before


async def test_two_deliveries_of_one_webhook_open_one_proposal(admin):
    async with Admin() as other:
        calls = [
            each.proposals.open("team/app", "feature", "main", number=3) for each in (admin, other)
        ]
        results = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(result) for result in results} == {api.Proposal, NumberTaken}


async def test_many_change_at_once_and_pages_filter_by_state(admin):
    proposals = admin.proposals
    await proposals.open_many("team/app", [NewProposal("feature", "main")] * 6)
    closed = await proposals.change_many("team/app", [5, 2, 3], "close")
    assert [(each.number, each.state) for each in closed] == [(n, "closed") for n in (5, 2, 3)]
    first = await proposals.page("team/app", states=["open"], limit=2)
    rest = await proposals.page("team/app", states=["open"], after=first[-1].number)
    assert [[each.number for each in page] for page in (first, rest)] == [[1, 4], [6]]
    assert [event.kind for event in await proposals.events("team/app", 5)] == ["opened", "closed"]


@pytest.mark.parametrize("ref", ["refs/pull/1/head", "refs/merge-requests/1/head"])
async def test_a_pull_ref_is_a_source_that_no_branch_can_stand_in_for(server, site, repo, ref):
    repo.git("update-ref", ref, "feature")
    repo.git("update-ref", ref.replace("/1/", "/2/"), "main")
    repo.delete_branch("feature")
    repo.branch(ref, "main")
    await site.open(ref)
    await site.run()
    assert await site.status(1) == "clean"
    assert not any(b"/2/" in request.body for request in server.requests)
    repo.delete_branch(ref)
    repo.git("update-ref", "-d", ref)
    await site.run()
    assert await site.status(1) == "source_missing"


async def test_pushed_wakes_just_the_jobs_that_the_repository_has(admin, site, repo, tmp_path):
    assert await admin.pushed("team/app") == []
    assert await site.jobs.count_jobs() == 0
    marker = repo.mark_incarnation()
    await site.open()
    await admin.assets.enable("team/app", only="derive")
    for name in ("team/app-2", "team/app2"):
        neighbour = Repo.create(tmp_path / "repositories", name)
        for branch in ("main", "topic"):
            neighbour.commit(branch, {"a": branch})
        await admin.proposals.open(name, "topic", "main")
    before = await generations(site.jobs)

    assert await admin.pushed("team/app") == [TRACK.name, "assets.derive"]
    after = await generations(site.jobs)
    woken = {job for job in after if after[job] != before.get(job)}
    assert woken == {(TRACK.name, f"team/app/{marker}"), ("assets.derive", "team/app")}


def install_hook(repo, folder, settings):
    [script] = re.findall(r"```sh\n(#!.*?)```", HOOK_PAGE, re.DOTALL)
    (folder / "hook.env").write_text(settings.replace("/opt/scribe/bin", str(BIN)))
    hook = repo.path / "hooks/post-receive"
    hook.parent.mkdir()
    hook.write_text(script.replace("/etc/scribe", str(folder)))
    hook.chmod(0o755)


@pytest.mark.heavy
def test_the_documented_hook_finds_devs_servers(repo, lab, tmp_path, monkeypatch):
    def is_compared_as(status):
        shown = lab.run("proposals", "list", "team/app", program="scribe-admin")
        return status in shown.stdout

    for name in ("SURREAL_URL", "SURREAL_PASSWORD_FILE", "VALKEY_URL", "VALKEY_PASSWORD_FILE"):
        monkeypatch.delenv(name)
    settings = DEV_HOOK_ENV.replace("/where/dev/runs", str(lab.directory))
    install_hook(repo, tmp_path, f"{settings}WORKER_REALM={os.environ['WORKER_REALM']}")
    dev = lab.start("dev", app=None, PROPOSAL_CHECK_INTERVAL_SECONDS=3600).ready()
    lab.run("incarnation", "team/app", program="scribe-admin")
    lab.run("proposals", "open", "team/app", "feature", "main", program="scribe-admin")
    until(lambda: is_compared_as("clean"))
    repo.commit("next", {"a.txt": "clash\n"}, parents=["main"])
    repo.git("push", str(repo.path), "next:main")
    until(lambda: is_compared_as("conflict"))
    assert dev.stop() == 0


@pytest.mark.heavy
async def test_the_documented_hook_hurries_a_marked_repositorys_comparison(
    site, repo, lab, tmp_path
):
    sample = dict(line.split("=") for line in HOOK_ENV.splitlines())
    settings = [f"PATH={sample.pop('PATH')}"]
    settings += [f"{name}={os.environ.get(name, value)}" for name, value in sample.items()]
    install_hook(repo, tmp_path, "\n".join(settings))
    repo.mark_incarnation()
    await site.open()
    lab.start(app=None, PROPOSAL_CHECK_INTERVAL_SECONDS=3600).wait_for("job_completed")

    async def conflicts():
        return await site.status(1) == "conflict"

    repo.commit("next", {"a.txt": "clash\n"}, parents=["main"])
    repo.git("push", str(repo.path), "next:main")
    await eventually(conflicts)


async def test_the_pages_first_example_runs(admin, site, repo):
    repo.commit("clash", {"b.txt": "clash\n"}, parents=["feature"])
    repo.git("update-ref", "refs/pull/4/head", "feature")
    repo.git("update-ref", "refs/pull/9/head", "clash")
    await example(0)["import_pull_requests"]("team/app", [4, 9])
    await site.run(f"team/app/{repo.git('rev-parse', 'refs/scribe/incarnation')}")
    assert await example(0)["conflicting"](admin, "team/app", [4, 9]) == [9]


@pytest.mark.heavy
async def test_the_pages_second_example_follows_a_rename(admin, site, repo, lab):
    repo.mark_incarnation()
    await site.open()
    repo.path.rename(repo.path.with_name("new.git"))
    lab.start(app=None)
    await example(1)["tidy_up"](admin, set())
    assert (await admin.last_rename("team/app").read()).outcome == "renamed"
    assert [proposal.number for proposal in await admin.proposals.page("team/new")] == [1]


@pytest.mark.heavy
async def test_the_pages_second_example_purges_only_what_it_is_told(admin, site, repo, lab, capsys):
    await site.open()
    repo.path.rename(repo.path.with_name("new.git"))
    lab.start(app=None)
    await example(1)["tidy_up"](admin, set())
    assert "may have been renamed" in capsys.readouterr().out
    assert await site.get(1)
    await example(1)["tidy_up"](admin, {"team/app"})
    assert await site.get(1) is None


@pytest.mark.heavy
async def test_the_recipe_runs_a_job_for_each_new_comparison_and_no_other_write(
    own_servers, admin, site, repo, lab
):
    def said():
        return re.findall(r"team/app #1 is (\w+)", worker.log.read_text())

    async def is_defined():
        [tables] = await site.jobs.transaction("INFO FOR DB")
        if "proposal" in tables["tables"]:
            [table] = await site.jobs.transaction("INFO FOR TABLE proposal")
            return table["events"]
        return None

    (lab.directory / "notify.py").write_text(EXAMPLES[2])
    worker = lab.start(app="notify:app", PROPOSAL_CHECK_INTERVAL_SECONDS=3600)
    await eventually(is_defined)
    await site.open()
    until(lambda: said() == ["clean"])
    worker.wait_for("job_completed", type="proposal.notify")
    await site.change(1, "edit", title="Only the title")
    assert await site.jobs.get("proposal.notify", "team/app#1") is None
    repo.commit("main", {"a.txt": "clash\n"})
    await admin.pushed("team/app")
    until(lambda: said() == ["clean", "conflict"])


async def test_every_name_and_method_is_on_the_page(admin):
    methods = [
        name
        for owner in (Admin, type(admin.proposals), type(admin.assets), api.Operation)
        for name, _ in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_")
    ]
    assert [name for name in methods if f"{name}(" not in PAGE] == []
    assert [name for name in api.__all__ if not re.search(rf"\b{name}\b", PAGE)] == []
