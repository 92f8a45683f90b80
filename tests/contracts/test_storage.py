"""What every `RepositoryStorage` promises."""

import os
import shutil

import pytest

from scribe_handlers.access.grants import Grants
from scribe_handlers.storage import (
    InvalidName,
    MissingObjects,
    Refs,
    RepositoryHidden,
    StorageError,
    StorageSettings,
    open_storage,
)
from tests.support.git import Repo, git, snapshot
from tests.support.git_http import GitHttpServer
from tests.support.private import deployment, vault_server

EMPTY = [f"empty-{number}" for number in range(55)]  # More than one page looks into.
NAMESPACES = ["a", "a-b", "b", "team", "équipe", "empty", "nowhere", "elsewhere", *EMPTY]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "repositories").mkdir()
    return tmp_path / "repositories"


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    with vault_server(tmp_path_factory.mktemp("vault")) as server:
        yield server


@pytest.fixture(params=["file", "http", pytest.param("tls", marks=pytest.mark.heavy)])
def settings(request, root, tmp_path):
    if request.param == "file":
        yield StorageSettings(f"file://{root}", tmp_path / "mirrors")
    elif request.param == "http":
        with GitHttpServer(root) as server:
            yield StorageSettings(server.url, tmp_path / "mirrors")
    else:
        with deployment(tmp_path / "tls", root, request.getfixturevalue("vault")) as deployed:
            grants = Grants(deployed.folder / "grants", deployed.account)
            for namespace in NAMESPACES:
                grants.add(namespace)
            yield deployed.settings()


@pytest.fixture
async def storage(settings):
    storage = open_storage(settings)
    yield storage
    await storage.close()


async def walk(storage, limit):
    names, cursor = [], None
    while True:
        page = await storage.list_repositories(cursor, limit=limit)
        assert len(page.repositories) <= limit
        assert page.unlisted == {}
        names += page.repositories
        if (cursor := page.cursor) is None:
            return names


async def read_file(storage, repo, commit, path):
    async with storage.objects(repo, [commit]) as local:
        return (await local.git("cat-file", "blob", f"{commit}:{path}")).text


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("team/app", {}),
        ("team/app", {"bare": False}),
        ("team/app", {"object_format": "sha256"}),
        ("équipe/café 100% #1?+$x", {}),
    ],
)
async def test_ordinary_repositories_give_their_refs_and_objects(storage, root, name, options):
    repo = Repo.create(root, name, default_branch="trunk", **options)
    trunk = repo.commit("trunk", {"a": "one"})
    repo.git("tag", "v1", trunk)
    repo.git("pack-refs", "--all")
    topic = repo.commit("fix/déjà-vu", {"a": "two"}, parents=[trunk])
    incarnation = repo.mark_incarnation()

    assert await read_file(storage, name, topic, "a") == "two"
    heads = {"trunk": trunk, "fix/déjà-vu": topic}
    assert await storage.read_refs(name) == Refs(heads, incarnation, "trunk")
    assert await walk(storage, 10) == [name]


async def test_an_empty_repository_has_no_refs_and_is_present(storage, root):
    Repo.create(root, "team/app")
    assert await storage.read_refs("team/app") == Refs({}, "", None)
    assert (await storage.presence("team/app")).state == "present"


async def test_a_linked_work_tree_and_a_shallow_clone_are_readable(storage, root):
    repo = Repo.create(root, "team/app", bare=False)
    repo.commit("main", {"a": "one"})
    head = repo.commit("main", {"a": "two"})
    repo.git("worktree", "add", "-q", "--detach", str(root / "team/linked"), head)
    git(root, "clone", "-q", "--depth=1", repo.path.as_uri(), "team/shallow")

    assert await read_file(storage, "team/linked", head, "a") == "two"
    assert (await storage.read_refs("team/linked")).default_branch is None
    async with storage.objects("team/shallow", [head]) as local:
        assert (await local.git("rev-list", head)).text == head


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files to another user")
async def test_a_repository_of_another_user_is_readable(storage, root):
    repo = Repo.create(root, "team/app")
    head = repo.commit("main", {"a": "one"})
    for path in root.rglob("*"):
        os.chown(path, 12345, -1)
    assert (await storage.read_refs("team/app")).heads == {"main": head}
    assert await read_file(storage, "team/app", head, "a") == "one"


async def test_a_missing_repository_is_hidden_by_name(storage, root):
    head = Repo.create(root, "team/app").commit("main", {"a": "one"})
    with pytest.raises(RepositoryHidden, match="team/other") as raised:
        await storage.read_refs("team/other")
    assert raised.value.code == "worker_repository_hidden"
    with pytest.raises(RepositoryHidden):
        await read_file(storage, "team/other", head, "a")


async def test_a_corrupt_repository_is_neither_empty_nor_gone(storage, root):
    Repo.create(root, "team/neighbour")
    repo = Repo.create(root, "team/app")
    (repo.path / "packed-refs").write_text("not refs\n")
    with pytest.raises(StorageError) as raised:
        await storage.read_refs("team/app")
    assert not isinstance(raised.value, RepositoryHidden)
    assert (await storage.presence("team/app")).state == "unverified"


async def test_bad_names_are_refused_by_every_method(storage):
    for name in ("../outside", "team/../../x", "/etc/x", "-u/x", "team/a\nb", "team", ""):
        with pytest.raises(InvalidName):
            await storage.read_refs(name)
        with pytest.raises(InvalidName):
            await storage.presence(name)
        with pytest.raises(InvalidName):
            await read_file(storage, name, "0" * 40, "a")
    with pytest.raises(InvalidName):
        await read_file(storage, "team/app", "--all", "a")


async def test_a_merge_writes_nothing_to_the_source_and_runs_none_of_its_drivers(
    storage, root, tmp_path
):
    repo = Repo.create(root, "team/app")
    base = repo.commit("main", {"a": "base\n"})
    ours = repo.commit("main", {"a": "ours\n"})
    theirs = repo.commit("topic", {"a": "theirs\n"}, parents=[base])
    repo.git("config", "merge.default", "always")
    repo.git("config", "merge.always.driver", "true")
    before = snapshot(root)

    await storage.read_refs("team/app")
    async with storage.objects("team/app", [ours, theirs]) as local:
        merged = await local.git("merge-tree", "--write-tree", ours, theirs, ok=(0, 1))

    assert merged.status == 1
    assert "CONFLICT" in merged.text
    assert snapshot(root) == before
    assert not local.path.exists()


async def test_a_force_pushed_commit_can_be_read_until_it_is_pruned(storage, root):
    repo = Repo.create(root, "team/app")
    kept = repo.commit("main", {"a": "kept"})
    pruned = repo.commit("main", {"a": "pruned"}, parents=[])
    new = repo.commit("main", {"a": "new"}, parents=[])

    assert await read_file(storage, "team/app", kept, "a") == "kept"
    repo.prune()
    with pytest.raises(MissingObjects):
        await read_file(storage, "team/app", pruned, "a")
    assert await read_file(storage, "team/app", new, "a") == "new"


@pytest.mark.parametrize("limit", [1, 4, 500])
async def test_pages_name_each_repository_once_in_order(storage, root, limit):
    names = ["a/x", "a/x-y", "a/x.y", "a/z", "a-b/x", "team/app", "team/é"]
    for name in names:
        (root / f"{name}.git").mkdir(parents=True)
    for extra in ("a/x", "a/.hidden", "lost+found/x", "stray.git/refs", os.fsdecode(b"a/\xff")):
        (root / extra).mkdir(parents=True)
    for namespace in EMPTY:
        (root / namespace).mkdir()
    (root / "a/notes.txt").touch()
    assert await walk(storage, limit) == names


async def test_a_walk_resumes_after_its_last_name_is_deleted(storage, root):
    for name in ("a/one", "b/one", "b/two"):
        (root / f"{name}.git").mkdir(parents=True)
    first = await storage.list_repositories(limit=1)
    shutil.rmtree(root / "a")
    assert (await storage.list_repositories(first.cursor)).repositories == ["b/one", "b/two"]


async def test_a_deleted_repository_is_gone_while_another_can_be_read(storage, root):
    Repo.create(root, "team/app-two")
    (root / "empty").mkdir()
    for name in ("team/app", "empty/app", "nowhere/app"):
        assert (await storage.presence(name)).state == "gone"
    Repo.create(root, "team/app")
    assert (await storage.presence("team/app")).state == "present"


async def test_a_directory_with_no_repositories_proves_nothing(storage, root):
    assert (await storage.presence("team/app")).state == "unverified"
    (root / "team/not-a-repository").mkdir(parents=True)
    presence = await storage.presence("team/app")
    assert presence.state == "unverified"
    assert "mounted" in presence.reason

    shutil.rmtree(root)
    assert (await storage.presence("team/app")).state == "unverified"
    assert list((await storage.list_repositories()).unlisted) == ["/"]


async def test_a_dangling_link_or_a_gutted_folder_is_not_gone(storage, root):
    Repo.create(root, "team/neighbour")
    (root / "team/linked.git").symlink_to(root / "unmounted")
    (root / "elsewhere").symlink_to(root / "unmounted")
    (root / "team/gutted.git").mkdir()
    for name in ("team/linked", "elsewhere/app", "team/gutted"):
        assert (await storage.presence(name)).state == "unverified"
