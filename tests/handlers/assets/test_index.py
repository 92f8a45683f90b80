"""The index job on a real OpenSearch."""

import random

import pytest

from scribe_handlers.assets import follow, index
from scribe_handlers.assets.changes import Change
from scribe_handlers.assets.documents import open_documents
from scribe_handlers.assets.opensearch import OpenSearchError
from scribe_handlers.assets.state import INDEX
from tests.support.worker import until

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("opensearch")]


@pytest.fixture(autouse=True)
def _search(site, pytestconfig):
    site.add_search(pytestconfig)


def indexed(site, name="team/app"):
    found = site.search.documents(site.index)
    return {d["path"]: (d["oid"], d["size"]) for d in found if d["repo"] == name}


def in_git(repo):
    entries = (x.split(None, 4) for x in repo.git("ls-tree", "-rlz", "main").split("\0") if x)
    return {path: (oid, int(size)) for _, _, oid, size, path in entries}


async def test_only_the_difference_is_written(site):
    repo = site.repo("team/app", {f"src/{n}.py": "x" * n for n in range(1200)})
    assert await site.follow(INDEX, "team/app") == {"processed": 1200}
    assert await site.follow(INDEX, "team/app") == {}
    repo.commit("main", {"src/1.py": None, "src/2.py": "changed", "new.PNG": b"\x89"})
    repo.commit("topic", {"not-on-main": ""}, parents=["main"])
    assert await site.follow(INDEX, "team/app") == {"processed": 3}
    assert indexed(site) == in_git(repo)


@pytest.mark.parametrize("seed", range(3))
async def test_the_index_agrees_with_git_after_any_history(site, monkeypatch, seed):
    """Pushes, force pushes and prunes land at random in the middle of passes."""
    chance = random.Random(seed)
    monkeypatch.setattr(follow, "BATCHES_PER_RUN", 1)
    monkeypatch.setattr(index._Indexer, "batch_size", 3)
    monkeypatch.setattr(index, "_STRAYS_PER_RUN", 2)
    paths = ["a", "a/b", "a/b/c", "a.b", "caf\udce9", "café", "x\ny", "-rf", '"q"', *"defghijk"]
    neighbour = site.repo("team/app2", {"a": "kept"})
    await site.follow(INDEX, "team/app2")
    repo = site.repo("team/app")
    for step in range(24):
        files = {p: chance.choice([None, "", p * 2 if p.isascii() else str(step)]) for p in paths}
        files = dict(chance.sample(list(files.items()), 8))
        repo.commit("main", files, parents=[] if chance.random() < 0.3 else None)
        if chance.random() < 0.4:
            repo.prune()
        for _ in range(chance.randrange(3)):
            await site.run(INDEX, "team/app", {"repo": "team/app"})
        if step % 6 == 5:
            await site.follow(INDEX, "team/app")
            assert indexed(site) == in_git(repo)
    repo.delete_branch("main")
    await site.follow(INDEX, "team/app")
    assert (indexed(site), indexed(site, "team/app2")) == ({}, in_git(neighbour))


async def test_links_submodules_and_endless_paths_are_indexed(site):
    repo = site.repo("team/app", {"a.wav": "1", "/".join(["d" * 200] * 170): "2"}, bare=True)
    blob = repo.git("rev-parse", "main:a.wav")
    listing = f"{repo.git('ls-tree', 'main')}\n120000 blob {blob}\tlink.png\n"
    tree = repo.git("mktree", stdin=f"{listing}160000 commit {'1' * 40}\tvendor\n".encode())
    repo.branch("main", repo.git("commit-tree", "-m", "More", tree))
    assert await site.follow(INDEX, "team/app") == {"processed": 4}
    found = {d["path"][:8]: (d["kind"], d["size"]) for d in site.search.documents(site.index)}
    assert found == {
        "a.wav": ("audio", 1),
        "dddddddd": ("other", 1),
        "link.png": ("symlink", 1),
        "vendor": ("submodule", 0),
    }


async def test_a_deleted_index_is_rebuilt(site):
    repo = site.repo("team/app", {"a": "1"})
    await site.follow(INDEX, "team/app")
    site.search.request("DELETE", f"{site.index}-1")
    assert await site.follow(INDEX, "team/app") == {"processed": 1}
    assert indexed(site) == in_git(repo)


async def test_an_overtaken_run_cannot_undo_a_later_pass(site):
    repo = site.repo("team/app", {"kept": "1", "deleted": "1"})
    await site.follow(INDEX, "team/app")
    [stamp] = {document["stamp"] for document in site.search.documents(site.index)}
    repo.commit("main", {"kept": "2", "deleted": None})
    await site.follow(INDEX, "team/app")
    late = [Change(path, "100644", "1" * 40) for path in (b"kept", b"deleted")]
    async with open_documents(site.realm) as documents:
        assert (await documents.write("team/app", late, {}, stamp)).check() == 0
    assert indexed(site) == in_git(repo)


async def test_an_item_that_is_refused_inside_a_successful_bulk_fails_the_run(site, lab, scribe):
    repo = site.repo("team/app", {"a": "1"})
    await site.follow(INDEX, "team/app")
    repo.commit("main", {"b": "2", "c": "3"})
    site.search.request("PUT", f"{site.index}/_settings", {"index.blocks.write": True})
    scribe.jobs.wake(INDEX, "team/app", payload={"repo": "team/app"}, queue="assets-index")
    lab.start("--queue", "assets-index", app=None)
    failed = until(lambda: scribe.jobs.history(INDEX, "team/app"))[-1]
    assert (failed.failure.code, failed.counts) == ("403", {"failed": 2})
    assert "cluster_block_exception" in failed.failure.message

    site.search.request("PUT", f"{site.index}/_settings", {"index.blocks.write": False})
    until(lambda: scribe.jobs.history(INDEX, "team/app")[0].counts == {"processed": 2})
    assert indexed(site) == in_git(repo)


async def test_a_closed_index_fails_with_its_http_status(site):
    repo = site.repo("team/app", {"a": "1"})
    await site.follow(INDEX, "team/app")
    site.search.request("POST", f"{site.index}/_close")
    repo.commit("main", {"b": "2"})
    with pytest.raises(OpenSearchError) as raised:
        await site.follow(INDEX, "team/app")
    assert raised.value.code == 400


async def test_search_takes_words_as_text_and_stays_in_its_realm(site, lab):
    def search(*arguments, **settings):
        found = lab.json("assets", "search", *arguments, program="scribe-admin", **settings)
        return [f"{file['repo']}:{file['path']}" for file in found]

    assert search("anything") == []
    files = {
        "art/Cafe\u0301_Logo.png": "1",
        "art/logo.txt": "",
        "a*b\\c": "",
        "地図\x1b[2J.pdf": "",
    }
    site.repo("team/app", files)
    site.repo("team/web", {"logo.svg": ""})
    for name in ("team/app", "team/web"):
        await site.follow(INDEX, name)
    assert search("LOGO café") == ["team/app:art/Cafe\u0301_Logo.png"]
    assert search("logo", "--kind", "image", "--repo", "team/web") == ["team/web:logo.svg"]
    assert search("*") == search("\\") == ["team/app:a*b\\c"]
    assert search("logo", WORKER_REALM="another") == []
    table = lab.run("assets", "search", "地図", program="scribe-admin").stdout
    assert "地図\\x1b[2J.pdf  document" in table
    cut = lab.run("assets", "search", "--limit", "2", program="scribe-admin")
    assert "2 of 5" in cut.stderr
