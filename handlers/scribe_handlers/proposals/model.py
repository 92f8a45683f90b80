"""Proposals, their comparisons and the rules for changing them. No I/O."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Self

import msgspec

from scribe_worker import JobType, PublicError

MAX_TITLE = 500
MAX_NUMBER = 2**53  # The largest whole number that every JSON reader keeps exact.
_LONGEST_BACKOFF = 3600

State = Literal["open", "draft", "closed", "archived", "merging", "merged"]
Status = Literal["clean", "conflict", "empty", "unrelated", "source_missing", "target_missing"]
Action = Literal["edit", "draft", "ready", "close", "archive", "reopen", "merging", "merged"]

ACTIVE: tuple[State, ...] = ("open", "draft")


class Transition(NamedTuple):
    event: str
    before: tuple[State, ...]
    after: State | None  # None keeps the state.


ACTIONS: dict[Action, Transition] = {
    "edit": Transition("edited", ACTIVE, None),
    "draft": Transition("drafted", ("open",), "draft"),
    "ready": Transition("readied", ("draft",), "open"),
    "close": Transition("closed", ACTIVE, "closed"),
    "archive": Transition("archived", (*ACTIVE, "closed"), "archived"),
    "reopen": Transition("reopened", ("closed", "archived", "merging"), "open"),
    "merging": Transition("merging", ("open",), "merging"),
    "merged": Transition("merged", ("open", "merging"), "merged"),
}


class ProposalError(PublicError):
    """A change that was refused. Nothing was written."""


class NoSuchProposal(ProposalError):
    def __init__(self, repo: str, number: int) -> None:
        super().__init__(
            f"{repo} has no proposal {number}; `proposals list` shows those it has.",
            code="proposal_not_found",
        )


class NumberTaken(ProposalError):
    def __init__(self, repo: str, number: int, *, is_earlier: bool = False) -> None:
        message = (
            f"{repo} has a proposal {number} already; change that one, or give another number."
        )
        if is_earlier:
            message = (
                f"{repo} has a proposal {number} already, from an earlier incarnation. "
                "If it is the same repository, take that over with `incarnation --adopt`. "
                "If it was created again, give another number, "
                "or move the repository out of storage and purge its name first."
            )
        super().__init__(message, code="proposal_number_taken")


class VersionConflict(ProposalError):
    def __init__(self, number: int, version: int) -> None:
        super().__init__(
            f"Proposal {number} is not at version {version}; read it again, then retry.",
            code="proposal_version_conflict",
        )


class Tracked(msgspec.Struct, frozen=True):
    """What one job tracks, and that job's payload."""

    repo: str = ""  # The key says it all, so a wake needs no payload.
    incarnation: str = ""

    @property
    def key(self) -> str:
        # A repository's name has exactly one slash, so a second can't be part of it.
        return f"{self.repo}/{self.incarnation}" if self.incarnation else self.repo

    @classmethod
    def from_key(cls, key: str) -> Self:
        if key.count("/") < 2:
            return cls(key)
        repo, _, incarnation = key.rpartition("/")
        return cls(repo, incarnation)


# It names no queue: it runs on whichever WORKER_QUEUE a deployment gives its ordinary workers.
TRACK = JobType("proposal.repository", payload=Tracked)


class Heads(NamedTuple):
    """A proposal's two commits. None stands for a branch that doesn't exist."""

    source: str | None
    target: str | None


class Comparison(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    status: Status
    source_head: str | None = None
    target_head: str | None = None
    merge_base: str | None = None
    ahead: int | None = None
    behind: int | None = None
    changed_files: int | None = None
    conflicts: list[str] = []
    conflict_count: int = 0


class Proposal(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    realm: str
    repo: str
    incarnation: str
    number: int
    version: int
    state: State
    title: str
    source: str
    target: str
    comparison: Comparison | None = None
    failure: str | None = None  # The code of the error that stopped the last comparison.
    created_at: datetime
    updated_at: datetime
    compared_at: datetime | None = None

    @property
    def tracked(self) -> Tracked:
        return Tracked(self.repo, self.incarnation)


class FeedEvent(msgspec.Struct, frozen=True):
    """One change that a person made to a proposal."""

    kind: str
    version: int
    at: datetime


class Backoff(msgspec.Struct, frozen=True):
    """Keeps a proposal that git couldn't compare from being tried in every pass."""

    failures: int
    until: datetime
    heads: Heads

    @classmethod
    def after(cls, last: "Backoff | None", heads: Heads, now: datetime, interval: float) -> Self:
        """The first failure waits for the next pass, and each further one twice as long."""
        failures = last.failures + 1 if last else 1
        doublings = min(failures - 1, 20)
        seconds = min(interval * 2**doublings, _LONGEST_BACKOFF)
        return cls(failures, now + timedelta(seconds=seconds), heads)

    def holds(self, heads: Heads, now: datetime) -> bool:
        """A push may be the repair, so it ends the wait."""
        return heads == self.heads and now < self.until


class Reference(msgspec.Struct, frozen=True, array_like=True):
    """As much of a proposal as it takes to tell whether its comparison is stale."""

    number: int
    version: int
    source: str
    target: str
    compared: Heads | None
    edited: bool
    failure: str | None
    backoff: Backoff | None


def state_after(proposal: Proposal, action: Action) -> State:
    _, before, after = ACTIONS[action]
    if proposal.state not in before:
        raise ProposalError(
            f"Proposal {proposal.number} is {proposal.state}; "
            f"`{action}` needs one that is {' or '.join(before)}."
        )
    return after or proposal.state


def check_number(number: int) -> int:
    if type(number) is not int or not 1 <= number <= MAX_NUMBER:
        raise ProposalError(f"A proposal's number must be a whole number from 1 to {MAX_NUMBER}.")
    return number


def check_title(title: str) -> None:
    if not title.strip() or len(title) > MAX_TITLE:
        raise ProposalError(f"A title must be 1 to {MAX_TITLE} characters, and not blank.")
    try:
        title.encode()
    except UnicodeEncodeError:
        raise ProposalError("A title must be valid UTF-8 text.") from None
