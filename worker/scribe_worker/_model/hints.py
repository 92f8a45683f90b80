"""What the queue is told about a job."""

from typing import NamedTuple

from scribe_worker.records import JobId


class Place(NamedTuple):
    """Which of its type's lines a job stands in."""

    priority: int | None = None  # None is the handler's default.
    group: str = ""


ANYWHERE = Place()


class Hint(NamedTuple):
    """Word that a job is due in `delay` seconds. It may be wrong: the row decides."""

    id: JobId
    place: Place = ANYWHERE
    delay: float = 0


def place_of(given: int | None, with_default: bool, group: str, default: int) -> Place:
    """Where a row belongs, for a handler whose priority is `default`."""
    if given is None or given == default or (with_default and given < default):
        return Place(None, group) if group else ANYWHERE
    return Place(given, group)
