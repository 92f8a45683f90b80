"""What an outcome writes to the job and to its history. No I/O."""

import random

from scribe_worker._executor.frames import Outcome
from scribe_worker._store.surreal.repository import Row, Write
from scribe_worker.records import NEVER, Event, EventKind, JobId
from scribe_worker.settings import Settings

JITTER = 0.2

LAST_ERRORS = {
    "retry": "The handler asked to be retried.",
    "failed": "The handler failed.",
    "timeout": "The handler ran out of time.",
    "crashed": "The handler's process died.",
}
_EVENTS: dict[str, EventKind] = {
    "retry": "retry",
    "failed": "failed",
    "timeout": "failed",
    "crashed": "crashed",
}


def backoff(attempts: int, shortest: float, longest: float, chance: float) -> float:
    """Double with each attempt. `chance`, from 0 to 1, adds jitter that stays within the bounds."""
    high = min(longest, shortest * 2.0 ** min(attempts - 1, 64) * (1 + JITTER))
    low = max(shortest, high / (1 + JITTER))
    return low + (high - low) * chance


def write_for(row: Row, outcome: Outcome, settings: Settings) -> Write:
    write = Write(id=JobId(row.type, row.key), generation=row.generation, payload=outcome.payload)
    match outcome.kind:
        case "retire":
            write.retire = True
        case "next":
            write.delay, write.at = outcome.delay, outcome.at
        case "park":
            write.at = NEVER
        case _:
            write.attempts = row.attempts + 1
            write.last_error, write.failure = LAST_ERRORS[outcome.kind], outcome.failure
            write.delay = backoff(
                write.attempts,
                settings.retry_min_seconds,
                settings.retry_max_seconds,
                random.random(),
            )
    return write


def event_for(row: Row, outcome: Outcome, seconds: float, stale: bool) -> Event | None:
    kind = _EVENTS.get(outcome.kind)
    if kind is None and row.attempts and not stale:  # A stale success leaves the attempts as is.
        kind = "recovered"
    if kind is None and not outcome.counts:
        return None
    return Event(
        type=row.type,
        key=row.key,
        kind=kind or "progress",
        attempt=row.attempts + 1,
        seconds=round(seconds, 3),
        stale=stale,
        failure=outcome.failure,
        counts=outcome.counts,
    )
