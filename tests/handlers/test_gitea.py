"""Private repositories on a real Gitea, with a real worker and the real commands."""

import base64
import os
import shutil

import pytest

from scribe_handlers.storage import StorageSettings, open_storage
from scribe_worker import PublicError
from tests.support import gitea as server
from tests.support.git import Repo
from tests.support.worker import until

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("gitea")]


@pytest.fixture(scope="module")
def gitea():
    with server.running() as running:
        yield running


@pytest.fixture
def token_file(gitea, tmp_path, monkeypatch):
    path = tmp_path / "token"
    path.write_text(gitea.token(tmp_path.name) + "\n")
    monkeypatch.setenv("SCRIBE_STORAGE_ENDPOINT", gitea.url)
    monkeypatch.setenv("SCRIBE_STORAGE_CA_FILE", str(gitea.ca_file))
    monkeypatch.setenv("SCRIBE_STORAGE_TOKEN_FILE", str(path))
    monkeypatch.setenv("SCRIBE_MIRROR_DIR", str(tmp_path / "mirrors"))
    return path


def publish(gitea, folder, name, object_format="sha1"):
    """A private repository whose `topic` is one commit ahead of `main`."""
    repo = Repo.create(
        folder, gitea.create(name, object_format_name=object_format), object_format=object_format
    )
    repo.commit("main", {"a": "one\n"})
    repo.commit("topic", {"a": "two\n"}, parents=["main"])
    gitea.push(repo, repo.name, "main", "topic")
    until(lambda: not gitea.api("GET", f"repos/{repo.name}")["empty"])  # It learns from a queue.
    return repo


@pytest.mark.parametrize(("name", "object_format"), [(".github", "sha1"), ("long", "sha256")])
async def test_the_token_is_read_for_each_operation(
    gitea, token_file, tmp_path, name, object_format
):
    repo = publish(gitea, tmp_path, name, object_format)
    head = repo.head("topic")
    storage = open_storage(StorageSettings.from_env())
    assert (await storage.read_refs(repo.name)).heads["topic"] == head

    token_file.write_text("expired")
    with pytest.raises(PublicError) as reading:
        await storage.presence(repo.name)
    with pytest.raises(PublicError) as fetching:
        async with storage.objects(repo.name, [head]):
            pass
    assert reading.value.code == fetching.value.code == "storage_token_refused"

    token_file.write_text(gitea.token(f"second for {name}"))
    async with storage.objects(repo.name, [head]) as local:
        assert (await local.git("cat-file", "blob", f"{head}:a")).text == "two"
    await storage.close()


def test_a_pull_request_is_tracked_through_a_push_a_rename_and_a_deletion(
    gitea, token_file, lab, tmp_path
):
    def admin(*arguments, **options):
        return lab.run(*arguments, program="scribe-admin", **options)

    def status(name):
        [proposal] = lab.json("proposals", "list", name, program="scribe-admin")
        return (proposal["comparison"] or {}).get("status")

    def scan():
        [report] = lab.json("leftovers", "--wait", program="scribe-admin")
        return [(each["repo"], each["state"], each["renamedTo"]) for each in report["leftovers"]]

    spy = tmp_path / "spy/git"
    spy.parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho "$@" >> "{spy}.log"\nexec "{shutil.which("git")}" "$@"\n')
    spy.chmod(0o755)
    worker = lab.start(
        app=None,
        PATH=f"{spy.parent}:{os.environ['PATH']}",
        PROPOSAL_CHECK_INTERVAL_SECONDS=3600,
        WORKER_LOG_LEVEL="debug",
    )
    repo = publish(gitea, tmp_path, "app")
    request = {"head": "topic", "base": "main", "title": "Two"}
    number = gitea.api("POST", "repos/owner/app/pulls", request)["number"]
    opened = admin("proposals", "open", "owner/app", f"refs/pull/{number}/head", "main")
    assert opened.stderr == ""
    until(lambda: status("owner/app") == "clean")

    repo.commit("main", {"a": "three\n"})
    gitea.push(repo, "owner/app", "main")
    assert admin("pushed", "owner/app").stdout == "Woke proposal.repository for owner/app.\n"
    until(lambda: status("owner/app") == "conflict")
    assert "still exists" in admin("purge", "owner/app", "--force", "-y", "--wait", code=1).stderr

    gitea.api("PATCH", "repos/owner/app", {"name": "new"})
    assert scan() == [("owner/app", "renamed", "owner/new")]
    refused = admin("purge", "owner/app", "--force", "-y", "--wait", code=1)
    assert "scribe-admin rename owner/app owner/new" in refused.stderr
    admin("rename", "owner/app", "owner/new", "--wait")
    assert (status("owner/new"), scan()) == ("conflict", [])

    gitea.api("DELETE", "repos/owner/new")
    assert scan() == [("owner/new", "unverified", "")]
    assert "add --force" in admin("purge", "owner/new", "-y", "--wait", code=1).stderr
    assert "Purged owner/new" in admin("purge", "owner/new", "--force", "-y", "--wait").stdout
    assert scan() == []

    assert worker.stop() == 0
    files = [worker.log, *spy.parent.iterdir(), *(tmp_path / "mirrors").rglob("*")]
    shown = "".join(path.read_text("latin-1") for path in files if path.is_file())
    token = token_file.read_text().strip()
    assert " fetch " in shown
    assert token not in shown
    assert base64.b64encode(f"x-access-token:{token}".encode()).decode() not in shown
