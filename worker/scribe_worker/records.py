"""Stored jobs and their history, as clients read them."""

from datetime import UTC, datetime
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from scribe_worker._model import validation

T = TypeVar("T")

NEVER = datetime(9999, 12, 31, tzinfo=UTC)  # A parked job's runAt.

EventKind = Literal["failed", "crashed", "retry", "recovered", "progress"]


class JobId(NamedTuple):
    """Names a job within a realm."""

    type: str
    key: str

    @classmethod
    def checked(cls, type: str, key: str) -> "JobId":
        validation.check_name("type", type)
        validation.check_key(key)
        return cls(type, key)


class Failure(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is safe to keep of an error."""

    error_class: str = msgspec.field(name="class")
    code: str | None = None
    where: str | None = None
    message: str | None = None  # Only a PublicError's.
    at: datetime | None = None


class JobRecord(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """A row of `background_job`."""

    type: str
    key: str
    realm: str
    queue: str
    payload: dict[str, Any]
    run_at: datetime
    generation: str
    attempts: int
    last_error: str | None = None
    failure: Failure | None = None
    created_at: datetime

    @property
    def parked(self) -> bool:
        return self.run_at >= NEVER


class Event(msgspec.Struct, frozen=True, kw_only=True):
    """A row of `background_job_event`: one run that was worth recording."""

    type: str
    key: str
    kind: EventKind
    attempt: int  # 1 for the first run after a success.
    seconds: float
    stale: bool = False  # The job changed during the run, so the outcome was not applied.
    failure: Failure | None = None
    counts: dict[str, int] = {}
    at: datetime | None = None


class Page(msgspec.Struct, Generic[T], frozen=True):
    """The matches among the rows examined. It may be empty: only `after is None` means the end."""

    items: list[T]
    after: str | None
