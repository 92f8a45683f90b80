import pytest

from scribe_handlers.storage import open_storage
from tests.support.git import Repo
from tests.support.private import deployment, vault_server


@pytest.fixture(scope="session")
def vault(tmp_path_factory):
    with vault_server(tmp_path_factory.mktemp("vault")) as server:
        yield server


@pytest.fixture
def deployed(vault, tmp_path):
    with deployment(tmp_path / "deployment", tmp_path / "repositories", vault) as deployed:
        yield deployed


@pytest.fixture
def repo(deployed):
    """A repository with one commit, in a namespace that the account is granted."""
    repo = Repo.create(deployed.root, "team/app")
    repo.commit("main", {"a": "one"})
    deployed.admin("grant", deployed.account, "team")
    return repo


@pytest.fixture
async def storage(deployed):
    storage = open_storage(deployed.settings())
    yield storage
    await storage.close()
