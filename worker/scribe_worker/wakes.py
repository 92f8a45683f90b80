"""Wakes on their way to the database."""

import msgspec

from scribe_worker import limits
from scribe_worker.errors import InvalidJob
from scribe_worker.job import Wake


class CheckedWake(msgspec.Struct, omit_defaults=True):
    """A wake within the limits, as the database takes it."""

    type: str
    key: str
    queue: str
    micros: int
    payload: msgspec.Raw | None = None


def check(wake: Wake, default_queue: str) -> CheckedWake:
    if not isinstance(wake, Wake):
        raise InvalidJob(f"Expected Wake(type, key), not {type(wake).__name__}.")
    queue = default_queue if wake.queue is None else wake.queue
    limits.check_name("type", wake.type)
    limits.check_name("queue", queue)
    limits.check_key(wake.key)
    limits.check_delay(wake.delay)
    payload = None if wake.payload is None else msgspec.Raw(limits.encode_payload(wake.payload))
    return CheckedWake(wake.type, wake.key, queue, round(wake.delay * 1e6), payload)
