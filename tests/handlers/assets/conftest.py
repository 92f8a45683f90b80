import pytest

from tests.support.site import open_site


@pytest.fixture
async def site(scribe, tmp_path, monkeypatch):
    async with open_site(tmp_path, monkeypatch) as opened:
        yield opened
