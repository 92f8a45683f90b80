"""What the web tier does to proposals: checks a change against the repository, then stores it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar, get_args

import msgspec

from scribe_handlers.proposals import branches, stranded
from scribe_handlers.proposals.model import (
    ACTIONS,
    ACTIVE,
    MAX_TITLE,
    Action,
    FeedEvent,
    Heads,
    NoSuchProposal,
    Proposal,
    ProposalError,
    State,
    Tracked,
    VersionConflict,
    check_number,
    check_title,
    state_after,
)
from scribe_handlers.proposals.store import PAGE, ProposalStore, Revision
from scribe_handlers.storage import Refs, RepositoryStorage, check_repository
from scribe_worker import Client

T = TypeVar("T")

MAX_AT_ONCE = 500
_TRIES = 10


class NewProposal(msgspec.Struct, frozen=True):
    """One of the proposals that `open_many` opens."""

    source: str
    target: str
    title: str | None = None
    draft: bool = False
    number: int | None = None


class _Edit(NamedTuple):
    """None leaves a field as it is."""

    title: str | None = None
    source: str | None = None
    target: str | None = None


class Proposals:
    """`Admin.proposals`. A call that raises `ProposalError` has written nothing."""

    def __init__(self, jobs: Client, storage: Callable[[], RepositoryStorage]) -> None:
        self._store = ProposalStore(jobs)
        self._storage = storage

    async def open(
        self,
        repo: str,
        source: str,
        target: str,
        *,
        title: str | None = None,
        draft: bool = False,
        number: int | None = None,
    ) -> Proposal:
        """Propose merging `source`, a branch or a pull ref, into the branch `target`.

        `number` is your host's own for it. The default is one above the repository's highest.
        """
        [opened] = await self.open_many(repo, [NewProposal(source, target, title, draft, number)])
        return opened

    async def open_many(self, repo: str, proposals: Iterable[NewProposal]) -> list[Proposal]:
        """Open up to 500, all or none, with one read of the repository."""
        check_repository(repo)
        wanted = _bounded(proposals)
        if not wanted:
            return []
        _check_distinct([new.number for new in wanted if new.number is not None])
        pulls = branches.pull_refs(new.source for new in wanted)
        refs = await self._storage().read_refs(repo, pulls)
        revisions = [_first_revision(repo, refs, new) for new in wanted]
        return await self._store.create(Tracked(repo, refs.incarnation), revisions)

    async def change(
        self,
        repo: str,
        number: int,
        action: Action,
        *,
        title: str | None = None,
        source: str | None = None,
        target: str | None = None,
        if_version: int | None = None,
    ) -> Proposal:
        """Apply an action. With `if_version`, refuse if the proposal has been written since."""
        edit = _Edit(
            title,
            None if source is None else branches.spelled(source),
            None if target is None else branches.spelled(target),
        )
        [changed] = await self._change(repo, [number], action, edit, if_version)
        return changed

    async def change_many(
        self, repo: str, numbers: Iterable[int], action: Action
    ) -> list[Proposal]:
        """Apply one action to up to 500 proposals, all or none."""
        return await self._change(repo, _bounded(numbers), action, _Edit(), None)

    async def get(self, repo: str, number: int) -> Proposal | None:
        found = await self.get_many(repo, [number])
        return found.get(number)

    async def get_many(self, repo: str, numbers: Iterable[int]) -> dict[int, Proposal]:
        """Those of up to 500 proposals that exist, by number, in one query."""
        wanted = [check_number(number) for number in _bounded(numbers)]
        return await self._store.get(check_repository(repo), wanted)

    async def page(
        self, repo: str, *, states: Collection[State] = (), after: int = 0, limit: int = 100
    ) -> list[Proposal]:
        """The next `limit` proposals above the number `after`. A shorter page is the last."""
        check_repository(repo)
        if not 1 <= limit <= MAX_AT_ONCE:
            raise ProposalError(f"A page's limit must be from 1 to {MAX_AT_ONCE}.")
        if not set(states) <= set(get_args(State)):
            raise ProposalError(f"`states` must be a list of {', '.join(get_args(State))}.")
        if after:
            check_number(after)
        size = PAGE if states else limit
        found: list[Proposal] = []
        while len(found) < limit:
            read = await self._store.page(repo, after, size)
            found += [proposal for proposal in read if not states or proposal.state in states]
            if len(read) < size:
                break
            after = read[-1].number
        return found[:limit]

    async def events(self, repo: str, number: int) -> list[FeedEvent]:
        """A proposal's feed, oldest first."""
        return await self._store.events(check_repository(repo), check_number(number))

    async def _change(
        self, repo: str, numbers: list[int], action: Action, edit: _Edit, if_version: int | None
    ) -> list[Proposal]:
        if action not in ACTIONS:
            raise ProposalError(f"An action is one of {', '.join(ACTIONS)}.")
        _check_distinct(numbers)
        if not numbers:
            return []
        # The job writes proposals too, so a caller who named no version shouldn't see a race.
        tries_left = _TRIES if if_version is None else 1
        while True:
            proposals = await self._require(repo, numbers)
            if if_version is not None and if_version != proposals[0].version:
                raise VersionConflict(numbers[0], if_version)
            revisions = await self._revise(repo, proposals, action, edit)
            changes = list(zip(proposals, revisions, strict=True))
            try:
                return await self._store.change(changes, ACTIONS[action].event)
            except VersionConflict:
                tries_left -= 1
                if not tries_left:
                    raise

    async def _require(self, repo: str, numbers: list[int]) -> list[Proposal]:
        found = await self.get_many(repo, numbers)
        for number in numbers:
            if number not in found:
                raise NoSuchProposal(repo, number)
        return [found[number] for number in numbers]

    async def _revise(
        self, repo: str, proposals: Sequence[Proposal], action: Action, edit: _Edit
    ) -> list[Revision]:
        revisions = [_edited(proposal, action, edit) for proposal in proposals]
        if revisions[0].state not in ACTIVE:  # An action pins them all, or none.
            # Pinning needs no storage, so a deleted repository's proposals can still be closed.
            return revisions
        pulls = branches.pull_refs(revision.source for revision in revisions)
        refs = await self._storage().read_refs(repo, pulls)
        return [
            _with_current_heads(proposal, revision, edit, refs)
            for proposal, revision in zip(proposals, revisions, strict=True)
        ]


def _first_revision(repo: str, refs: Refs, new: NewProposal) -> Revision:
    source = branches.spelled(new.source)
    target = branches.spelled(new.target)
    heads = branches.heads_of(refs, source, target)
    branches.require_source(repo, source, heads.source)
    branches.require(repo, target, heads.target)
    branches.require_two(source, target)
    title = source[:MAX_TITLE] if new.title is None else new.title
    check_title(title)
    return Revision("draft" if new.draft else "open", title, source, target, heads, new.number)


def _edited(proposal: Proposal, action: Action, edit: _Edit) -> Revision:
    """The proposal after the change, with the heads of its last comparison."""
    state = state_after(proposal, action)
    if state not in ACTIVE and (edit.source is not None or edit.target is not None):
        raise ProposalError(f"`{action}` pins a proposal's comparison, so it takes no new branch.")
    title = proposal.title if edit.title is None else edit.title
    check_title(title)
    source = proposal.source if edit.source is None else edit.source
    target = proposal.target if edit.target is None else edit.target
    last = proposal.comparison
    heads = Heads(last.source_head, last.target_head) if last else Heads(None, None)
    return Revision(state, title, source, target, heads)


def _with_current_heads(
    proposal: Proposal, revision: Revision, edit: _Edit, refs: Refs
) -> Revision:
    if refs.incarnation != proposal.incarnation:
        advice = stranded.advice(proposal.tracked, refs.incarnation)
        raise ProposalError(f"Proposal {proposal.number} can't be edited or reopened. {advice}")
    heads = branches.heads_of(refs, revision.source, revision.target)
    # A branch that isn't being changed may be missing, which the comparison will say.
    if edit.source is not None:
        branches.require_source(proposal.repo, revision.source, heads.source)
    if edit.target is not None:
        branches.require(proposal.repo, revision.target, heads.target)
    branches.require_two(revision.source, revision.target)
    return revision._replace(heads=heads)


def _bounded(items: Iterable[T]) -> list[T]:
    taken = list(islice(items, MAX_AT_ONCE + 1))
    if len(taken) > MAX_AT_ONCE:
        raise ProposalError(f"One call takes up to {MAX_AT_ONCE} proposals; split the list.")
    return taken


def _check_distinct(numbers: Iterable[int]) -> None:
    seen = set()
    for number in numbers:
        if check_number(number) in seen:
            raise ProposalError(f"The number {number} is given twice.")
        seen.add(number)
