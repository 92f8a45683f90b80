import json

import pytest

from scribe_handlers.api import Admin
from scribe_handlers.proposals.model import TRACK
from scribe_handlers.proposals.store import ProposalStore
from scribe_handlers.storage import StorageSettings, configured_storage
from scribe_worker import Next
from tests.handlers.runner import Runner
from tests.support.git import Repo
from tests.support.git_http import GitHttpServer


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """`feature` is one commit ahead of `main` and one behind, and merges cleanly."""
    monkeypatch.setenv("SCRIBE_STORAGE_ENDPOINT", f"file://{tmp_path}/repositories")
    monkeypatch.setenv("SCRIBE_MIRROR_DIR", str(tmp_path / "mirrors"))
    repo = Repo.create(tmp_path / "repositories", "team/app")
    repo.commit("main", {"a.txt": "one\n"})
    repo.commit("feature", {"a.txt": "two\n"}, parents=["main"])
    repo.commit("main", {"b.txt": "other\n"})
    return repo


@pytest.fixture
def server(repo, tmp_path, monkeypatch):
    with GitHttpServer(tmp_path / "repositories") as server:
        monkeypatch.setenv("SCRIBE_STORAGE_ENDPOINT", server.url)
        yield server


@pytest.fixture
async def site(jobs, repo, monkeypatch):
    yield Site(jobs, repo.name, Runner(jobs, monkeypatch))
    if StorageSettings.from_env().endpoint:
        await configured_storage().close()


class Site:
    """One repository's proposals, as the web tier and the job see them."""

    def __init__(self, jobs, name, runner):
        self.runner = runner
        self.jobs = jobs
        self.name = name
        self.store = ProposalStore(jobs)

    async def open(self, source="feature", target="main", **options):
        async with Admin(self.jobs) as admin:
            return await admin.proposals.open(self.name, source, target, **options)

    async def open_many(self, count):
        """Open one, and copy its row, which is far quicker than a transaction for each."""
        first = await self.open()
        numbers = list(range(first.number + 1, first.number + count))
        for start in range(0, len(numbers), 100):
            await self.jobs.transaction(
                """LET $row = type::record("proposal", [$realm, $repo, $first]).*;
                INSERT INTO proposal encoding::json::decode($numbers).map(|$number|
                    object::extend($row, { id: [$realm, $repo, $number], number: $number })
                ) RETURN NONE""",
                {
                    "realm": self.jobs.realm,
                    "repo": self.name,
                    "first": first.number,
                    "numbers": json.dumps(numbers[start : start + 100]),
                },
            )

    async def change(self, number, action, **options):
        async with Admin(self.jobs) as admin:
            return await admin.proposals.change(self.name, number, action, **options)

    async def get(self, number):
        return await Admin(self.jobs).proposals.get(self.name, number)

    async def all(self):
        return await self.store.page(self.name, 0, 10_000)

    async def status(self, number):
        comparison = (await self.get(number)).comparison
        return comparison and comparison.status

    async def rows(self, table):
        [rows] = await self.jobs.transaction(
            "SELECT * FROM type::record($table, [$realm, $repo]..[$realm, $repo, ..])",
            {"table": table, "realm": self.jobs.realm, "repo": self.name},
        )
        return rows

    async def run(self, key=None, **options):
        return await self.runner.run(TRACK, key or self.name, **options)

    async def run_pass(self, **options):
        results = [await self.run(**options)]
        while isinstance(outcome := results[-1].outcome, Next) and not outcome.delay:
            assert len(results) < 100, "the pass never ends"
            results.append(await self.run(**options))
        return results
