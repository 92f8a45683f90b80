"""Times as the whole microseconds by which the store orders them."""

from datetime import UTC, datetime, timedelta

SECOND = 10**6

_EPOCH = datetime.fromtimestamp(0, UTC)


def as_micros(at: datetime) -> int:
    return (at - _EPOCH) // timedelta(microseconds=1)


def seconds_as_micros(seconds: float) -> int:
    """A length of time. A delay that has passed already is none."""
    return max(0, round(seconds * SECOND))
