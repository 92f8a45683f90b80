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
