"""A server that refuses, fails or stops short is never taken for a deleted repository."""

import pytest

from scribe_handlers.storage import RepositoryHidden, StorageError
from tests.support.git import Repo
from tests.support.git_http import Reply


async def test_heads_and_incarnation_take_one_request(storage, server, repo):
    incarnation = repo.mark_incarnation()
    assert (await storage.read_refs("team/app")).incarnation == incarnation
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(401), "worker_repository_hidden"),
        (Reply(403), "worker_repository_hidden"),
        (Reply(503), "storage_unavailable"),
        (Reply(302, headers=(("Location", "/team/app.git/x"),)), "storage_unavailable"),
        (Reply(200), "repository_unreadable"),
        (Reply(200, b"<html>secret</html>"), "repository_unreadable"),
        (Reply(200, b"003d" + b"1" * 40 + b" refs/heads/main\n"), "repository_unreadable"),
    ],
)
async def test_a_bad_answer_has_a_code_and_is_unverified(storage, server, reply, code):
    server.intercept = lambda request: reply if request.path.startswith("/team/old") else None
    with pytest.raises(StorageError) as reading:
        await storage.read_refs("team/old")
    with pytest.raises(StorageError) as fetching:
        async with storage.objects("team/old", ["1" * 40]):
            pass
    assert (reading.value.code, fetching.value.code) == (code, code)
    assert "secret" not in str(reading.value)
    assert (await storage.presence("team/old")).state == "unverified"
    assert not any(request.path.startswith("/team/app") for request in server.requests)


@pytest.mark.parametrize(
    "reply",
    [Reply(403), Reply(404), Reply(500), Reply(200, b'[{"name": "app.git", "type": "directory"}')],
)
async def test_a_listing_that_fails_is_reported_and_proves_nothing(storage, server, reply):
    Repo.create(server.root, "zoo/app")
    assert (await storage.presence("team/old")).state == "gone"
    server.intercept = lambda request: reply if request.path == "/team/" else None

    page = await storage.list_repositories()
    assert (page.repositories, list(page.unlisted)) == (["zoo/app"], ["team"])
    assert (await storage.presence("team/old")).state == "unverified"


async def test_a_server_that_is_down_is_an_outage(storage, server):
    await storage.read_refs("team/app")
    server.__exit__()
    with pytest.raises(StorageError) as raised:
        await storage.read_refs("team/app")
    assert raised.value.code == "ECONNREFUSED"
    assert not isinstance(raised.value, RepositoryHidden)
    assert (await storage.presence("team/app")).state == "unverified"
    assert list((await storage.list_repositories()).unlisted) == ["/"]


@pytest.mark.parametrize(
    ("location", "state"),
    [
        ("/zoo/new/git-upload-pack", "renamed"),
        ("{url}/zoo/new.git/git-upload-pack", "renamed"),
        ("https://127.0.0.1/zoo/new.git/git-upload-pack", "unverified"),
        ("/git/team/old.git/git-upload-pack", "unverified"),
        ("/team/old/git-upload-pack", "unverified"),
        ("/user/login", "unverified"),
        ("http://[", "unverified"),
    ],
)
async def test_a_301_is_a_rename_only_if_it_names_another_repository_here(
    storage, server, location, state
):
    server.intercept = lambda request: Reply(
        301, headers=(("Location", location.format(url=server.url)),)
    )
    presence = await storage.presence("team/old")
    assert (presence.state, presence.renamed_to) == (state, "zoo/new" if state == "renamed" else "")
    assert len(server.requests) == 1


async def test_a_sha256_repository_is_read_where_the_hang_up_is_a_500(storage, server):
    head = Repo.create(server.root, "team/long", object_format="sha256").commit("main", {"a": "1"})
    server.intercept = lambda request: None if b"sha256" in request.body else Reply(500)
    assert (await storage.read_refs("team/long")).heads == {"main": head}
    server.intercept = lambda request: Reply(500)
    with pytest.raises(StorageError, match="HTTP 500"):
        await storage.read_refs("team/long")


async def test_a_dot_name_is_read_but_no_listing_proves_it_gone(storage, server):
    Repo.create(server.root, "team/.github")
    assert (await storage.presence("team/.github")).state == "present"
    assert (await storage.presence("team/.profile")).state == "unverified"
