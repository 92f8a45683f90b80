"""The maintenance jobs' payloads, which are also their reports. No I/O."""

from datetime import datetime
from typing import Literal

import msgspec

from scribe_worker import JobType

SCAN_KEY = "realm"

# A payload may be 64 KiB. These leave room for the fields of fixed size.
LEFTOVERS_BYTES = 48 << 10
UNLISTED_BYTES = 8 << 10
RENUMBERED_KEPT = 1000

_ORDER = ("gone", "renamed", "unverified")


class Leftover(msgspec.Struct, rename="camel"):
    """A name that has stored data, and no repository that the worker can read."""

    repo: str
    state: Literal["gone", "renamed", "unverified"]
    counts: dict[str, int]
    reason: str = ""
    renamed_to: str = ""


class Report(msgspec.Struct, rename="camel"):
    """What a scan for leftovers has found."""

    request: str = ""
    """Any text. A wake that changes it abandons the scan that is under way."""
    state: Literal["requested", "counting", "listing", "verifying", "done"] = "requested"
    started_at: datetime | None = None
    finished_at: datetime | None = None
    stores: dict[str, int] = {}
    skipped: dict[str, str] = {}
    repositories: int = 0
    unlisted: dict[str, str] = {}
    gone: int = 0
    unverified: int = 0
    leftovers: list[Leftover] = []
    truncated: bool = False
    renamed: int = 0

    def add_unlisted(self, namespace: str, reason: str) -> None:
        self.unlisted[namespace] = reason
        if _size(self.unlisted) > UNLISTED_BYTES:
            del self.unlisted[namespace]
            self.truncated = True

    def add_leftover(self, leftover: Leftover) -> None:
        """Where there isn't room for all, those that can be purged or moved are kept first."""
        match leftover.state:
            case "gone":
                self.gone += 1
            case "renamed":
                self.renamed += 1
            case "unverified":
                self.unverified += 1
        self.leftovers.append(leftover)
        self.leftovers.sort(key=lambda kept: (_ORDER.index(kept.state), kept.repo))
        while _size(self.leftovers) > LEFTOVERS_BYTES:
            self.leftovers.pop()
            self.truncated = True


Outcome = Literal["running", "purged", "present", "renamed", "unverified"]


class Purge(msgspec.Struct, rename="camel"):
    """What a purge was asked for, and what it has removed."""

    target: str
    """Not `repo`, or the purge would be among the jobs that it removes."""
    outcome: Outcome = "running"
    reason: str = ""
    removed: dict[str, int] = {}
    skipped: dict[str, str] = {}
    finished_at: datetime | None = None
    force: bool = False
    """An administrator says that the repository is deleted, so "unverified" is no obstacle."""
    renamed_to: str = ""


class Rename(msgspec.Struct, rename="camel"):
    """What a rename was asked for, and what it has moved."""

    target: str
    to: str
    force: bool = False
    renumber: bool = False
    outcome: Literal["running", "renamed", "refused"] = "running"
    reason: str = ""
    moved: dict[str, int] = {}
    skipped: dict[str, str] = {}
    renumbered: list[tuple[int, int]] = []
    """The old and the new number of each proposal whose own was taken."""
    finished_at: datetime | None = None


# Like proposals, these run on whichever WORKER_QUEUE a deployment gives its ordinary workers.
LEFTOVERS: JobType[Report, None] = JobType("maintenance.leftovers", payload=Report)
PURGE: JobType[Purge, None] = JobType("maintenance.purge", payload=Purge)
RENAME: JobType[Rename, None] = JobType("maintenance.rename", payload=Rename)


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))
