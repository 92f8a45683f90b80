"""JobQueue: deduplicated hints and leases. The key layout is at the top of prelude.lua."""

from collections.abc import AsyncIterator, Iterable, Sequence
from importlib.resources import files
from typing import Literal, NamedTuple, Protocol
from urllib.parse import quote

import msgspec

from scribe_worker._queue.valkey.connection import DEADLINE_SECONDS, Script, Valkey
from scribe_worker.records import JobId
from scribe_worker.settings import Settings

BATCH = 1000  # Jobs in one script: it holds the server, and Lua's stack holds 8,000 values.
REPORT_SECONDS = 15

Then = Literal["done", "back", "front"]  # Where a job goes when its lease ends.


class Claimed(NamedTuple):
    ids: list[JobId]
    recovered: list[JobId]  # Their leases had expired.
    more: bool


class SlotReport(msgspec.Struct):
    type: str
    key: str
    seconds: float


class Report(msgspec.Struct):
    """What a replica tells operators about itself."""

    replica: str  # Also the start of each of its tokens.
    host: str
    pid: int
    draining: bool
    uptime: float
    slots: list[SlotReport | None]
    totals: dict[str, int]
    crashed: list[JobId]  # Still leased, but no longer running.
    failures: list[tuple[str, str, str]]  # The latest: type, key and summary.


class JobQueue(Protocol):
    """One queue of one realm. `tests/contracts/test_queue.py` holds an adapter to this."""

    async def enqueue(self, ids: Sequence[JobId]) -> int:
        """Queue jobs once each, and count the new ones. A leased one requeues when it finishes."""

    async def claim(self, types: Iterable[str], token: str, seconds: float, most: int) -> Claimed:
        """Recover expired leases, then lease the longest-waiting jobs of these types."""

    async def renew(
        self, leases: Sequence[tuple[JobId, str]], seconds: float, deadline: float = ...
    ) -> list[bool]:
        """Extend or retake each lease, unless another token owns it."""

    async def finish(self, leases: Sequence[tuple[JobId, str, Then]]) -> int:
        """End the leases that these tokens own, and count them."""

    def bell(self) -> AsyncIterator[object]:
        """Yield whenever there may be something new to claim."""

    async def report(self, replica: str, report: Report | None) -> None:
        """Publish or withdraw a replica's report."""


def _script(name: str, flags: str = "") -> Script:
    prelude, body = (
        files(__package__).joinpath(f"{file}.lua").read_text("utf-8") for file in ("prelude", name)
    )
    return Script(f"#!lua{flags}\n{prelude}{body}")


# A full Valkey refuses new hints, but what is already queued must still run, which frees memory.
_ENQUEUE, _PRESENCE = _script("enqueue"), _script("presence", " flags=allow-oom")
_CLAIM, _RENEW, _FINISH = (_script(n, " flags=allow-oom") for n in ("claim", "renew", "finish"))


class ValkeyJobQueue:
    def __init__(self, valkey: Valkey, settings: Settings, queue: str) -> None:
        self._valkey = valkey
        scope = (settings.surreal_namespace, settings.surreal_database, settings.realm, queue)
        self.prefix = f"scribe:{{{'/'.join(quote(part, safe='') for part in scope)}}}:"
        self._shared = [self.prefix + name for name in ("leases", "owners", "again")]

    async def enqueue(self, ids: Sequence[JobId]) -> int:
        added = 0
        for start in range(0, len(ids), BATCH):
            batch = ids[start : start + BATCH]
            keys = self._keys(id.type for id in batch)
            added += await self._valkey.run(_ENQUEUE, keys, [" ".join(id) for id in batch])
        return added

    async def claim(self, types: Iterable[str], token: str, seconds: float, most: int) -> Claimed:
        arguments: list[str | int] = [token, round(seconds * 1e6), min(most, BATCH)]
        ids, recovered, more = await self._valkey.run(_CLAIM, self._keys(types), arguments)
        return Claimed([_parse(id) for id in ids], [_parse(id) for id in recovered], bool(more))

    async def renew(
        self,
        leases: Sequence[tuple[JobId, str]],
        seconds: float,
        deadline: float = DEADLINE_SECONDS,
    ) -> list[bool]:
        keys = self._keys(id.type for id, _ in leases)
        pairs = [part for id, token in leases for part in (" ".join(id), token)]
        kept = await self._valkey.run(_RENEW, keys, [round(seconds * 1e6), *pairs], deadline)
        return [bool(each) for each in kept]

    async def finish(self, leases: Sequence[tuple[JobId, str, Then]]) -> int:
        keys = self._keys(id.type for id, _, _ in leases)
        threes = [part for id, token, then in leases for part in (" ".join(id), token, then)]
        return int(await self._valkey.run(_FINISH, keys, threes))

    def bell(self) -> AsyncIterator[object]:
        return self._valkey.listen(f"{self.prefix}bell")

    async def report(self, replica: str, report: Report | None) -> None:
        await self._presence(replica, b"" if report is None else msgspec.json.encode(report))

    async def survey(self) -> tuple[list[Report], set[JobId]]:
        """The live replicas, and the jobs that they have taken and not finished."""
        encoded, owners = await self._presence()
        reports = [msgspec.json.decode(each, type=Report) for each in encoded]
        crashed = {report.replica: set(report.crashed) for report in reports}
        running = set()
        for raw, token in zip(owners[::2], owners[1::2], strict=True):
            id, replica = _parse(raw), token.decode().partition(".")[0]
            if replica in crashed and id not in crashed[replica]:
                running.add(id)
        return sorted(reports, key=lambda report: (report.host, report.pid)), running

    async def _presence(self, *arguments: str | bytes) -> list[list[bytes]]:
        keys = [*self._shared, f"{self.prefix}replicas"]
        found: list[list[bytes]] = await self._valkey.run(
            _PRESENCE, keys, [REPORT_SECONDS, *arguments]
        )
        return found

    def _keys(self, types: Iterable[str]) -> list[str]:
        return [*self._shared, *(f"{self.prefix}ready:{type}" for type in dict.fromkeys(types))]


def _parse(raw: bytes) -> JobId:
    type, _, key = raw.decode(errors="replace").partition(" ")
    return JobId(type, key)
