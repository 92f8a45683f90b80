"""The two jobs' payloads, which are also their reports. No I/O."""

from datetime import datetime
from typing import Literal

import msgspec

LEFTOVERS, PURGE = "maintenance.leftovers", "maintenance.purge"
SCAN_KEY = "realm"

# A payload may be 64 KiB. These leave room for the fields of fixed size.
LEFTOVERS_BYTES = 48 << 10
UNLISTED_BYTES = 8 << 10


class Leftover(msgspec.Struct):
    repo: str
    state: Literal["gone", "unverified"]
    counts: dict[str, int]
    reason: str = ""


class Report(msgspec.Struct, rename="camel"):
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

    def add_unlisted(self, namespace: str, reason: str) -> None:
        self.unlisted[namespace] = reason
        if _size(self.unlisted) > UNLISTED_BYTES:
            del self.unlisted[namespace]
            self.truncated = True

    def add_leftover(self, leftover: Leftover) -> None:
        """Where there isn't room for all, those that can be purged are kept first."""
        self.gone += leftover.state == "gone"
        self.unverified += leftover.state == "unverified"
        self.leftovers.append(leftover)
        self.leftovers.sort(key=lambda kept: (kept.state != "gone", kept.repo))
        while _size(self.leftovers) > LEFTOVERS_BYTES:
            self.leftovers.pop()
            self.truncated = True


Outcome = Literal["running", "purged", "present", "unverified"]


class Purge(msgspec.Struct, rename="camel"):
    target: str
    """Not `repo`, or the purge would be among the jobs that it removes."""
    outcome: Outcome = "running"
    reason: str = ""
    removed: dict[str, int] = {}
    skipped: dict[str, str] = {}
    finished_at: datetime | None = None


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))
