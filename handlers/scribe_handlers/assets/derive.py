"""`assets.derive`: makes a thumbnail of each image on a default branch."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from loguru import logger

from scribe_handlers.assets import state
from scribe_handlers.assets.changes import DECODABLE, Change, sizes
from scribe_handlers.assets.decoder import Decoder, NoThumbnail
from scribe_handlers.assets.follow import follow
from scribe_handlers.assets.settings import Limits
from scribe_handlers.assets.state import Assets, Skip
from scribe_handlers.assets.thumbnails import Thumbnails
from scribe_handlers.storage import LocalRepository
from scribe_worker import Job, Next, Signal

_EXTENSIONS = frozenset(DECODABLE.split())


async def derive_assets(job: Job[Assets], signal: Signal) -> Next[Assets]:
    @asynccontextmanager
    async def opener() -> AsyncIterator[_Deriver]:
        limits = Limits.from_env()
        async with aclosing(Decoder(limits)) as decoder:
            yield _Deriver(job, signal, decoder, limits.bytes)

    return await follow(job, signal, opener)


class _Deriver:
    batch_size = 10

    def __init__(self, job: Job[Assets], signal: Signal, decoder: Decoder, max_bytes: int) -> None:
        self._job = job
        self._repo = job.payload.repo
        self._signal = signal
        self._decoder = decoder
        self._max_bytes = max_bytes
        self._thumbnails = Thumbnails(job.realm)

    async def identity(self) -> str:
        return self._thumbnails.identity()

    def wants(self, change: Change) -> bool:
        return not change.deleted and change.kind == "image" and change.extension in _EXTENSIONS

    async def apply(self, local: LocalRepository, batch: Sequence[Change], stamp: int) -> None:
        new = {change.oid: change for change in batch if not self._has_thumbnail(change)}
        skipped = await state.remembered(self._job.client, self._repo, new)
        images = [change for change in new.values() if change.oid not in skipped]
        known = await sizes(local, self._repo, images)
        for image in images:
            self._signal.check()
            try:
                await self._derive(local, image.oid, known[image.oid])
            except NoThumbnail as refusal:
                await self._skip(image, refusal)
            else:
                self._job.count(processed=1)

    async def finish(self, stamp: int, *, whole: bool) -> bool:
        return True  # A thumbnail belongs to content, which history keeps after its path is gone.

    def _has_thumbnail(self, image: Change) -> bool:
        return self._thumbnails.path(self._repo, image.oid).exists()

    async def _skip(self, image: Change, refusal: NoThumbnail) -> None:
        skip = Skip(image.oid, image.path, refusal.reason)
        await state.remember(self._job.client, self._repo, skip)
        logger.warning("asset_skipped", oid=image.oid, reason=refusal.reason)
        if refusal.crashed:
            self._job.count(crashed=1)
        else:
            self._job.count(failed=1)

    async def _derive(self, local: LocalRepository, oid: str, size: int) -> None:
        if size > self._max_bytes:
            raise NoThumbnail("too_many_bytes")
        blob = await local.git("cat-file", "blob", oid, max_bytes=self._max_bytes)
        thumbnail = await self._decoder.thumbnail(blob.stdout)
        self._signal.check()  # A purge may have removed this job meanwhile.
        self._thumbnails.put(self._repo, oid, thumbnail)
