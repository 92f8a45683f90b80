import pytest

from tests.support.site import open_site


@pytest.fixture
async def site(scribe, tmp_path, monkeypatch):
    """It has one repository, without which none could be proved gone."""
    async with open_site(tmp_path, monkeypatch) as opened:
        opened.witness = opened.repo("team/witness")
        yield opened
