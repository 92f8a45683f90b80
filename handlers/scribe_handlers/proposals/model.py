"""Proposals, their comparisons and the rules for changing them. No I/O."""

from datetime import datetime
from typing import Literal, NamedTuple, Self

import msgspec

from scribe_worker import PublicError

JOB_TYPE = "proposal.repository"
MAX_TITLE = 500

State = Literal["open", "draft", "closed", "archived", "merging", "merged"]
Status = Literal["clean", "conflict", "empty", "unrelated", "source_missing", "target_missing"]

ACTIVE: tuple[State, ...] = ("open", "draft")


class Action(NamedTuple):
    event: str
    before: tuple[State, ...]
    after: State | None  # None keeps the state.


ACTIONS = {
    "edit": Action("edited", ACTIVE, None),
    "draft": Action("drafted", ("open",), "draft"),
    "ready": Action("readied", ("draft",), "open"),
    "close": Action("closed", ACTIVE, "closed"),
    "archive": Action("archived", (*ACTIVE, "closed"), "archived"),
    "reopen": Action("reopened", ("closed", "archived", "merging"), "open"),
    "merging": Action("merging", ("open",), "merging"),
    "merged": Action("merged", ("open", "merging"), "merged"),
}


class ProposalError(PublicError):
    """A change that was refused. Nothing was written."""


class Tracked(msgspec.Struct, frozen=True):
    """What one job tracks, and that job's payload."""

    repo: str
    incarnation: str = ""

    @property
    def key(self) -> str:
        # A repository's name has exactly one slash, so a second can't be part of it.
        return f"{self.repo}/{self.incarnation}" if self.incarnation else self.repo

    @classmethod
    def from_key(cls, key: str) -> Self:
        parts = key.split("/", 2)
        return cls("/".join(parts[:2]), "".join(parts[2:]))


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


class Reference(msgspec.Struct, frozen=True, array_like=True):
    """As much of a proposal as it takes to tell whether its comparison is stale."""

    number: int
    version: int
    source: str
    target: str
    compared: Heads | None
    edited: bool
    failure: str | None


def state_after(proposal: Proposal, action: str) -> State:
    _, before, after = ACTIONS[action]
    if proposal.state not in before:
        raise ProposalError(
            f"Proposal {proposal.number} is {proposal.state}; "
            f"`{action}` needs one that is {' or '.join(before)}."
        )
    return after or proposal.state


def check_title(title: str) -> None:
    if not 0 < len(title.strip()) <= len(title) <= MAX_TITLE:
        raise ProposalError(f"A title must be 1 to {MAX_TITLE} characters, and not blank.")
    try:
        title.encode()
    except UnicodeEncodeError:
        raise ProposalError("A title must be valid UTF-8 text.") from None
