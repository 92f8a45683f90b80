"""Proposals in SurrealDB."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from weakref import WeakSet

import msgspec

from scribe_handlers.assets.state import QUEUES as ASSET_QUEUES
from scribe_handlers.proposals.model import (
    ACTIVE,
    JOB_TYPE,
    Comparison,
    Heads,
    Proposal,
    ProposalError,
    Reference,
    State,
    Tracked,
)
from scribe_worker import Client, QueryError, Wake
from scribe_worker._kit.surql import statements

TABLES = ("proposal", "proposal_snapshot", "proposal_event", "proposal_pass")
"""Every row's ID begins [realm, repo], and it has both as fields."""

PAGE = 500

_migrated: WeakSet[Client] = WeakSet()


class VersionConflict(ProposalError):
    def __init__(self, number: int, version: int) -> None:
        super().__init__(
            f"Proposal {number} is not at version {version}; read it again, then retry.",
            code="proposal_version_conflict",
        )


class Revision(NamedTuple):
    """What a person decides about a proposal, with its branches' heads at that moment."""

    state: State
    title: str
    source: str
    target: str
    heads: Heads


class FeedEvent(msgspec.Struct, frozen=True):
    kind: str
    version: int
    at: datetime


class Pass(NamedTuple):
    """How far the job has got through a repository's proposals."""

    after: int = 0
    failed: bool = False


class Refresh(msgspec.Struct, frozen=True):
    """The job's verdict on one version of a proposal. With neither field, it was already fresh."""

    number: int
    version: int
    comparison: Comparison | None = None
    failure: str | None = None


async def migrate(jobs: Client) -> None:
    """Install the tables if they are missing."""
    await jobs.migrate("scribe-proposals", list(statements(__package__, "schema.surql").values()))


class ProposalStore:
    """One realm's proposals."""

    def __init__(self, jobs: Client) -> None:
        self._jobs = jobs
        self.queue = "default" if jobs.queue in ASSET_QUEUES.values() else jobs.queue

    def wake(self, tracked: Tracked) -> Wake:
        return Wake(JOB_TYPE, tracked.key, tracked, queue=self.queue)

    async def create(self, tracked: Tracked, revision: Revision) -> Proposal:
        return await self._write("create", tracked, revision, event="opened")

    async def change(self, proposal: Proposal, revision: Revision, event: str) -> Proposal:
        """Raises `VersionConflict` if the stored proposal is no longer this one."""
        try:
            return await self._write(
                "change",
                proposal.tracked,
                revision,
                event=event,
                number=proposal.number,
                version=proposal.version,
                same_branches=(proposal.source, proposal.target)
                == (revision.source, revision.target),
            )
        except QueryError as error:
            if "proposal_version_conflict" in str(error):
                raise VersionConflict(proposal.number, proposal.version) from None
            raise

    async def get(self, repo: str, number: int) -> Proposal | None:
        found = await self._run("get", repo=repo, number=number)
        return next(iter(msgspec.json.decode(found, type=list[Proposal])), None)

    async def all(self, repo: str) -> AsyncIterator[Proposal]:
        after = 0
        while True:
            found = await self._run("page", repo=repo, after=after, limit=PAGE)
            page = msgspec.json.decode(found, type=list[Proposal])
            for proposal in page:
                yield proposal
            if len(page) < PAGE:
                return
            after = page[-1].number

    async def events(self, repo: str, number: int) -> list[FeedEvent]:
        found = await self._run("events", repo=repo, number=number)
        return msgspec.json.decode(found, type=list[FeedEvent])

    async def batch(
        self, tracked: Tracked, edited_limit: int, page_limit: int
    ) -> tuple[Pass, list[Reference], list[Reference]]:
        """The pass so far, the edited proposals (latest first) and the pass's next proposals."""
        found = await self._run(
            "batch", **_scope(tracked), edited_limit=edited_limit, page_limit=page_limit
        )
        return msgspec.json.decode(found, type=tuple[Pass, list[Reference], list[Reference]])

    async def refresh(self, tracked: Tracked, writes: Sequence[Refresh]) -> set[int]:
        """Compare-and-set each proposal, and return the numbers of those that were written."""
        if not writes:
            return set()
        encoded = msgspec.json.encode(writes).decode()
        found = await self._run("refresh", **_scope(tracked), writes=encoded)
        return msgspec.json.decode(found, type=set[int])

    async def save_pass(self, tracked: Tracked, progress: Pass) -> None:
        name = "end_pass" if progress == Pass() else "save_pass"
        await self._run(name, **_scope(tracked), **progress._asdict())

    async def tracked_after(self, key: str) -> list[Tracked]:
        """The next few repositories with an active proposal, in the order of their jobs' keys."""
        found = await self._run("jobs", first=f"{key}\x01", limit=PAGE)  # Keys are printable.
        keys = msgspec.json.decode(found, type=list[str])
        return [Tracked.from_key(key) for key in dict.fromkeys(keys)]

    async def _write(
        self, name: str, tracked: Tracked, revision: Revision, **variables: Any
    ) -> Proposal:
        """The proposal, its snapshot, its feed event and the wake, in one transaction."""
        written = await self._run(
            name,
            "record",
            wakes=[self.wake(tracked)],
            repo=tracked.repo,
            incarnation=tracked.incarnation,
            job=tracked.key if revision.state in ACTIVE else None,
            state=revision.state,
            title=revision.title,
            source=revision.source,
            target=revision.target,
            source_head=revision.heads.source,
            target_head=revision.heads.target,
            **variables,
        )
        return msgspec.json.decode(written, type=Proposal)

    async def _run(self, *names: str, wakes: Sequence[Wake] = (), **variables: Any) -> Any:
        """Run these blocks as one transaction, and return the last statement's result."""
        if self._jobs not in _migrated:
            await migrate(self._jobs)
            _migrated.add(self._jobs)
        sql = "".join(statements(__package__, "queries.surql")[name] for name in names)
        variables["realm"] = self._jobs.realm
        try:
            return (await self._jobs.transaction(sql, variables, wakes=wakes))[-1]
        except QueryError:
            _migrated.discard(self._jobs)  # The database may have been replaced by an empty one.
            raise


def _scope(tracked: Tracked) -> dict[str, Any]:
    return {"repo": tracked.repo, "incarnation": tracked.incarnation, "job": tracked.key}
