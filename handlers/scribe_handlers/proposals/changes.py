"""What the web tier does to proposals: checks a change against the repository, then stores it."""

from scribe_handlers.proposals.model import (
    ACTIONS,
    ACTIVE,
    MAX_TITLE,
    Heads,
    Proposal,
    ProposalError,
    Tracked,
    check_title,
    state_after,
)
from scribe_handlers.proposals.store import ProposalStore, Revision, VersionConflict
from scribe_handlers.storage import Refs, check_repository
from scribe_handlers.wiring import configured_storage

_TRIES = 10


async def find(store: ProposalStore, repo: str, number: int) -> Proposal:
    if proposal := await store.get(check_repository(repo), number):
        return proposal
    raise ProposalError(f"{repo} has no proposal {number}; `proposals list` shows those it has.")


async def open_proposal(
    store: ProposalStore,
    repo: str,
    source: str,
    target: str,
    *,
    title: str | None = None,
    draft: bool = False,
) -> Proposal:
    refs = await configured_storage().read_refs(repo)
    _check_branches(repo, refs, source, target, new=(source, target))
    check_title(title := source[:MAX_TITLE] if title is None else title)
    heads = Heads(refs.heads[source], refs.heads[target])
    revision = Revision("draft" if draft else "open", title, source, target, heads)
    return await store.create(Tracked(repo, refs.incarnation), revision)


async def change_proposal(
    store: ProposalStore,
    repo: str,
    number: int,
    action: str,
    *,
    title: str | None = None,
    source: str | None = None,
    target: str | None = None,
    if_version: int | None = None,
) -> Proposal:
    """Apply one of `ACTIONS`. Without `if_version`, a write that loses a race is tried again."""
    tries = _TRIES if if_version is None else 1
    while True:
        proposal = await find(store, repo, number)
        if if_version is not None and if_version != proposal.version:
            raise VersionConflict(number, if_version)
        revision = await _revise(proposal, action, title, source, target)
        try:
            return await store.change(proposal, revision, ACTIONS[action].event)
        except VersionConflict:
            if not (tries := tries - 1):
                raise


async def _revise(
    proposal: Proposal, action: str, title: str | None, source: str | None, target: str | None
) -> Revision:
    state = state_after(proposal, action)
    check_title(title := proposal.title if title is None else title)
    new = tuple(branch for branch in (source, target) if branch is not None)
    source, target = source or proposal.source, target or proposal.target
    if state not in ACTIVE:
        # Pinning needs no storage, so a deleted repository's proposals can still be closed.
        last = proposal.comparison
        heads = Heads(last.source_head, last.target_head) if last else Heads(None, None)
        return Revision(state, title, source, target, heads)
    refs = await configured_storage().read_refs(proposal.repo)
    if refs.incarnation != proposal.incarnation:
        raise ProposalError(
            f"Proposal {proposal.number} belongs to an earlier incarnation of {proposal.repo}; "
            "open a new one."
        )
    _check_branches(proposal.repo, refs, source, target, new)
    heads = Heads(refs.heads.get(source), refs.heads.get(target))
    return Revision(state, title, source, target, heads)


def _check_branches(repo: str, refs: Refs, source: str, target: str, new: tuple[str, ...]) -> None:
    for branch in new:
        if branch not in refs.heads:
            raise ProposalError(
                f"{repo} has no branch {branch[:200]!r}; push it, or check its name."
            )
    if source == target:
        raise ProposalError("The source and the target are one branch; name two.")
