"""A deployment for the asset and maintenance jobs: repositories, a thumbnail folder and a realm."""

import io
import os
import shutil
import uuid
from collections import Counter
from contextlib import asynccontextmanager

from PIL import Image

from scribe_handlers.storage import configured_storage
from scribe_worker import Next, connect
from tests.handlers.runner import Runner
from tests.support import opensearch
from tests.support.git import Repo


def picture(colour="red", size=(40, 20), format="PNG", mode="RGB", **options):
    output = io.BytesIO()
    Image.new(mode, size, colour).save(output, format, **options)
    return output.getvalue()


class Site:
    def __init__(self, folder, monkeypatch, jobs):
        self.runner = Runner(jobs, monkeypatch)
        self.root, self.thumbnail_dir = folder / "repositories", folder / "thumbnails"
        self.root.mkdir()
        self.set = monkeypatch.setenv
        for name in [name for name in os.environ if name.startswith("OPENSEARCH_")]:
            monkeypatch.delenv(name)
        self.set("SCRIBE_STORAGE_ENDPOINT", f"file://{self.root}")
        self.set("SCRIBE_MIRROR_DIR", str(folder / "mirrors"))
        self.set("SCRIBE_THUMBNAIL_DIR", str(self.thumbnail_dir))

    @property
    def realm(self):
        return os.environ["WORKER_REALM"]

    def add_search(self, config):
        self.search, self.index = opensearch.shared(config), f"test-{uuid.uuid4().hex}"
        self.set("OPENSEARCH_URL", self.search.url)
        self.set("OPENSEARCH_INDEX", self.index)

    def repo(self, name, files=None, **options):
        made = Repo.create(self.root, name, **options)
        if files:
            made.commit("main", files)
        return made

    def delete(self, repo):
        shutil.rmtree(repo.path)

    def thumbnails(self, repo):
        """By object ID."""
        return {p.stem: p for p in (self.thumbnail_dir / self.realm / repo).glob("*/*")}

    async def run(self, type, key, payload, **options):
        return await self.runner.run(type, key, payload=payload, **options)

    async def follow(self, type, repo):
        """Run an asset job until it would wait, and return what it counted."""
        counts = Counter()
        for _ in range(50):
            result = await self.run(type, repo, {"repo": repo})
            counts.update(result.counts)
            assert isinstance(result.outcome, Next)
            if result.outcome.delay:
                return dict(counts)
        raise AssertionError("The job never caught up.")


@asynccontextmanager
async def open_site(folder, monkeypatch):
    try:
        async with connect() as jobs:
            yield Site(folder, monkeypatch, jobs)
    finally:
        await configured_storage().close()
