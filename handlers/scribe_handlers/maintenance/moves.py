"""Moves each kind of data from a repository's old name to its new one, a batch at a time.

Every step takes what is still under the old name, so repeating one does no harm.
"""

import hashlib
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import NamedTuple

import msgspec

from scribe_handlers.assets import state as assets
from scribe_handlers.assets.documents import open_documents
from scribe_handlers.assets.thumbnails import Thumbnails
from scribe_handlers.maintenance import stores
from scribe_handlers.maintenance.model import RENUMBERED_KEPT, Rename
from scribe_handlers.maintenance.registry import STORES
from scribe_handlers.proposals.model import JOB_TYPE as PROPOSAL_JOB
from scribe_handlers.proposals.store import ProposalStore
from scribe_worker import Client

PROPOSALS_PER_BATCH = 50  # Each takes its snapshots and its feed along.

_BUILT_IN = (PROPOSAL_JOB, *assets.QUEUES)
_MOVE_JOBS = """
DELETE $built_in.map(|$id| type::record("background_job", $id));
FOR $id IN $others {
    UPDATE type::record("background_job", $id)
    SET payload.repo = $new, generation = <string> rand::uuid()
    WHERE payload.repo = $old RETURN NONE;
    UPDATE type::record("background_job_event", $id..array::append($id, ..))
    SET digests = array::append(array::complement(digests, [$old_digest]), $new_digest)
    WHERE digests CONTAINS $old_digest RETURN NONE;
};"""
_MOVE_HISTORY = """
LET $events = SELECT * FROM type::record("background_job_event", $first..$end) LIMIT $limit;
FOR $event IN $events {
    LET $id = record::id($event.id);
    LET $key = $new + string::slice($event.key, string::len($old));
    LET $new_id = array::concat([$id[0], $id[1], $key], array::slice($id, 3));
    CREATE type::record("background_job_event", $new_id)
    CONTENT object::extend(object::remove($event, "id"), {
        key: $key,
        digests: array::append(array::complement($event.digests ?? [], [$old_digest]), $new_digest)
    }) RETURN NONE;
    DELETE $event.id;
};
count($events)"""


class Moved(NamedTuple):
    items: int
    cursor: str | None
    """None once the step is done. A step that needs no position gives "" until then."""


Step = Callable[[Client, Rename, str | None], Awaitable[Moved]]


async def _jobs(jobs: Client, rename: Rename, cursor: str | None) -> Moved:
    """A built-in job's key holds the name. Any other keeps its key, whose meaning is unknown."""
    page = await jobs.list_jobs({"repo": rename.target}, after=cursor, limit=stores.BATCH)
    built_in = []
    others = []
    for job in page.items:
        if job.type in _BUILT_IN:
            built_in.append([jobs.realm, job.type, job.key])
        else:
            others.append([jobs.realm, job.type, job.key])
    # The proposals' job is woken once they have all arrived.
    wakes = [assets.wake(job.type, rename.to) for job in page.items if job.type in assets.QUEUES]
    if page.items:
        variables = {"built_in": built_in, "others": others, **_names(rename)}
        await jobs.transaction(_MOVE_JOBS, variables, wakes=wakes)
    return Moved(len(page.items), page.after)


async def _history(jobs: Client, rename: Rename, cursor: str | None) -> Moved:
    old = rename.target
    # The keys that equal the name, and then those that go on with a slash, which "0" follows.
    ranges = [(type, old, f"{old}\x01") for type in _BUILT_IN]
    ranges.append((PROPOSAL_JOB, f"{old}/", f"{old}0"))
    moved = 0
    for type, first, end in ranges:
        variables = {
            "first": [jobs.realm, type, first],
            "end": [jobs.realm, type, end],
            "limit": stores.BATCH,
            **_names(rename),
        }
        *_, count = await jobs.transaction(_MOVE_HISTORY, variables)
        moved += count
    return _until_empty(moved)


async def _proposals(jobs: Client, rename: Rename, cursor: str | None) -> Moved:
    store = ProposalStore(jobs)
    proposals = await store.page(rename.target, 0, PROPOSALS_PER_BATCH)
    if not proposals:
        await jobs.wake_many(map(store.wake, await store.tracked_in(rename.to)))
        return _until_empty(0)
    new_numbers = {}
    if rename.renumber:
        taken = await store.get(rename.to, [proposal.number for proposal in proposals])
        highest = max([await store.highest_number(repo) for repo in (rename.target, rename.to)])
        new_numbers = {old: new for new, old in enumerate(sorted(taken), highest + 1)}
    await store.move(proposals, rename.to, new_numbers)
    rename.renumbered += new_numbers.items()
    del rename.renumbered[RENUMBERED_KEPT:]
    return _until_empty(len(proposals))


async def _skips(jobs: Client, rename: Rename, cursor: str | None) -> Moved:
    await assets.install(jobs)
    return _until_empty(await assets.move_skips(jobs, rename.target, rename.to, stores.BATCH))


async def _documents(jobs: Client, rename: Rename, cursor: str | None) -> Moved:
    async with open_documents(jobs.realm) as documents:
        return _until_empty(await documents.move(rename.target, rename.to, stores.BATCH))


async def _thumbnails(jobs: Client, rename: Rename, cursor: str | None) -> Moved:
    folder = Thumbnails(jobs.realm)
    files = list(islice(folder.files(rename.target), stores.BATCH))
    folder.move(rename.target, rename.to, files)
    return _until_empty(len(files))


async def _positions(jobs: Client, rename: Rename, cursor: str | None) -> Moved:
    """Positions are dropped. The asset jobs go over every file, which corrects what was moved."""
    enabled = [type for type in assets.QUEUES if await jobs.get(type, rename.to)]
    await assets.start_over(jobs, rename.to, enabled)
    for name in ("proposal_passes", "asset_state"):
        async with STORES[name](jobs) as store:
            batch = await store.find(rename.target, None)
            await store.remove(rename.target, None, batch.ids)
    return Moved(0, None)


# Jobs come first, since they would write more under the old name.
STEPS: dict[str, Step] = {
    "jobs": _jobs,
    "job_history": _history,
    "proposals": _proposals,
    "asset_skips": _skips,
    "search_documents": _documents,
    "thumbnails": _thumbnails,
    "positions": _positions,
}


def _until_empty(moved: int) -> Moved:
    return Moved(moved, "" if moved else None)


def _names(rename: Rename) -> dict[str, str]:
    return {
        "old": rename.target,
        "new": rename.to,
        "old_digest": _digest(rename.target),
        "new_digest": _digest(rename.to),
    }


def _digest(repo: str) -> str:
    """How history remembers that a payload named `repo`: see docs/data-format.md."""
    return hashlib.blake2b(msgspec.json.encode(["repo", repo]), digest_size=12).hexdigest()
