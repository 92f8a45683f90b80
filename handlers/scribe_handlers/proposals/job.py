"""`proposal.repository`: one batch of one repository's proposals a run."""

import random
from collections.abc import AsyncIterator, Sequence

from loguru import logger

from scribe_handlers.database import shared_client
from scribe_handlers.proposals.compare import Pair, compare, missing_branch
from scribe_handlers.proposals.model import Comparison, Heads, Reference, Tracked
from scribe_handlers.proposals.startup import check_interval
from scribe_handlers.proposals.store import Pass, ProposalStore, Refresh
from scribe_handlers.storage import GitError, MissingObjects
from scribe_handlers.wiring import configured_storage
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
    if not page:
        if before == Pass():
            return None
        # The rest of the pass was pinned meanwhile. A new one finds out if anything is left.
        await store.save_pass(tracked, Pass())
        return Next(delay=0, payload=tracked)
    refs = await configured_storage().read_refs(tracked.repo)
    if refs.incarnation != tracked.incarnation:
        await store.save_pass(tracked, Pass())
        logger.info("proposal_incarnation_changed", repo=tracked.repo)
        return None

    batch, after = choose(edited, page)
    failed = before.failed
    async for verdicts in _verdicts(tracked.repo, batch, refs.heads, signal):
        signal.check()
        writes = [write for reference, write in verdicts if _is_news(reference, write)]
        written = await store.refresh(tracked, writes)
        job.count(compared=sum(1 for w in writes if w.comparison and w.number in written))
        for _, write in verdicts:
            if write.failure:
                failed = True
                job.count(failed=1)
                logger.warning(
                    "proposal_failed", repo=tracked.repo, number=write.number, code=write.failure
                )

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


def _is_news(reference: Reference, write: Refresh) -> bool:
    return bool(write.comparison) or reference.edited or write.failure != reference.failure


def _verdict(
    reference: Reference, comparison: Comparison | None = None, failure: str | None = None
) -> tuple[Reference, Refresh]:
    return reference, Refresh(reference.number, reference.version, comparison, failure)


async def _verdicts(
    repo: str, batch: Sequence[Reference], branches: dict[str, str], signal: Signal
) -> AsyncIterator[list[tuple[Reference, Refresh]]]:
    """A verdict on every proposal, in groups that are worth storing as soon as they are known."""
    settled = []
    stale: dict[Pair, list[Reference]] = {}
    for reference in batch:
        heads = Heads(branches.get(reference.source), branches.get(reference.target))
        if heads == reference.compared:
            settled.append(_verdict(reference))
        elif heads.source and heads.target:
            stale.setdefault(Pair(heads.source, heads.target), []).append(reference)
        else:
            settled.append(_verdict(reference, missing_branch(heads)))
    yield settled

    groups = [list(stale)] if stale else []
    while groups:
        signal.check()
        pairs = groups.pop(0)
        try:
            commits = [commit for pair in pairs for commit in pair]
            async with configured_storage().objects(repo, commits) as local:
                found = await compare(local, pairs, signal)
        # Any other error is the whole repository's, and fails the run.
        except (GitError, MissingObjects) as error:
            if len(pairs) > 1:
                groups = [[pair] for pair in pairs]  # One at a time, to find whose fault it is.
            else:
                yield [_verdict(each, failure=str(error.code)) for each in stale[pairs[0]]]
        else:
            yield [_verdict(each, found[pair]) for pair in pairs for each in stale[pair]]
