import pytest

from scribe_handlers.storage import StorageSettings, open_storage
from tests.support.git import Repo
from tests.support.git_http import GitHttpServer


@pytest.fixture
def repo(tmp_path):
    return Repo.create(tmp_path / "repositories", "team/app")


@pytest.fixture
def server(repo, tmp_path):
    with GitHttpServer(tmp_path / "repositories") as server:
        yield server


@pytest.fixture
def mirrors(tmp_path):
    return tmp_path / "mirrors"


@pytest.fixture
async def storage(server, mirrors):
    storage = open_storage(StorageSettings(server.url, mirrors))
    yield storage
    await storage.close()
