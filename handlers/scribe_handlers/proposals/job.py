"""`proposal.repository`: one batch of one repository's proposals a run."""

import random
from collections.abc import AsyncIterator, Sequence

from loguru import logger

from scribe_handlers.database import shared_client
from scribe_handlers.proposals.compare import Pair, compare, missing_branch
from scribe_handlers.proposals.model import Heads, Reference, Tracked
from scribe_handlers.proposals.startup import check_interval
from scribe_handlers.proposals.store import Pass, ProposalStore, Refresh
from scribe_handlers.storage import GitError, MissingObjects, configured_storage
from scribe_worker import Job, Next, Retry, Signal

BATCH = 50
EDITED = 25  # Edits may take only this much of a batch, so that the pass always moves on.
JITTER = 0.1


async def track_repository(
    job: Job[dict[str, str]], signal: Signal
) -> Next[Tracked] | Retry[Tracked] | None:
    # The key says it all, so a wake needs no payload. The cursor is in a row of its own, since a
    # wake discards the outcome of the run that it lands in.
    tracked = Tracked.from_key(job.key)
    store = ProposalStore(shared_client())
    before, edited, page = await store.batch(tracked, EDITED + 1, BATCH + 1)
    if not page and before == Pass():
        return None
    refs = await configured_storage().read_refs(tracked.repo)
    if refs.incarnation != tracked.incarnation:
        await store.save_pass(tracked, Pass())
        logger.info("proposal_incarnation_changed", repo=tracked.repo)
        return None

    batch, after = choose(edited, page)
    failed = before.failed
    async for writes in _refreshes(tracked.repo, batch, refs.heads, signal):
        signal.check()
        known = {reference.number: reference.failure for reference in batch}
        pending = {reference.number for reference in batch if reference.edited}
        news = [
            write
            for write in writes
            if write.comparison or write.number in pending or write.failure != known[write.number]
        ]
        written = await store.refresh(tracked, news)
        failures = [write for write in writes if write.failure]
        for write in failures:
            logger.warning(
                "proposal_failed", repo=tracked.repo, number=write.number, code=write.failure
            )
        failed |= bool(failures)
        compared = sum(1 for write in news if write.comparison and write.number in written)
        job.count(compared=compared, failed=len(failures))

    progress = Pass() if after is None else Pass(after, failed)
    if progress != before:
        await store.save_pass(tracked, progress)
    if after is not None or len(edited) > EDITED:
        return Next(delay=0, payload=tracked)
    if failed:
        return Retry(payload=tracked)
    return Next(delay=check_interval() * (1 + random.uniform(0, JITTER)), payload=tracked)


def choose(
    edited: Sequence[Reference], page: Sequence[Reference]
) -> tuple[list[Reference], int | None]:
    """Fill a batch, edits first. Also returns the pass's new cursor, or None at its end."""
    batch = {reference.number: reference for reference in edited[:EDITED]}
    for reference in page:
        if len(batch) == BATCH and reference.number not in batch:
            return list(batch.values()), reference.number - 1
        batch[reference.number] = reference
    return list(batch.values()), None


async def _refreshes(
    repo: str, batch: Sequence[Reference], branches: dict[str, str], signal: Signal
) -> AsyncIterator[list[Refresh]]:
    """A verdict on every proposal, in groups that are worth storing as soon as they are known."""
    settled = []
    stale: dict[Pair, list[Reference]] = {}
    for reference in batch:
        heads = Heads(branches.get(reference.source), branches.get(reference.target))
        if heads == reference.compared:
            settled.append(Refresh(reference.number, reference.version))
        elif heads.source and heads.target:
            stale.setdefault(Pair(heads.source, heads.target), []).append(reference)
        else:
            settled.append(Refresh(reference.number, reference.version, missing_branch(heads)))
    yield settled

    groups = [list(stale)] if stale else []
    while groups:
        signal.check()
        pairs = groups.pop(0)
        try:
            commits = [commit for pair in pairs for commit in pair]
            async with configured_storage().objects(repo, commits) as local:
                found = await compare(local, pairs, signal)
        except (GitError, MissingObjects) as error:
            # Any other error is the whole repository's, and fails the run.
            if len(pairs) > 1:
                groups = [[pair] for pair in pairs]
            else:
                code = str(error.code)
                yield [Refresh(r.number, r.version, failure=code) for r in stale[pairs[0]]]
        else:
            yield [Refresh(r.number, r.version, found[p]) for p in pairs for r in stale[p]]
