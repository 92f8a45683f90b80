"""Wakes on their way to the database."""

import base64
import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import cbor2
import msgspec

from scribe_worker._model import validation
from scribe_worker.errors import InvalidJob
from scribe_worker.job import Wake


class CheckedWake(msgspec.Struct):
    """A wake within the limits, with its payload as JSON."""

    type: str
    key: str
    queue: str
    micros: int
    payload: bytes | None

    def payload_field(self) -> dict[str, Any]:
        """Absent, not null, when the stored payload is to be kept."""
        return {} if self.payload is None else {"payload": msgspec.json.decode(self.payload)}


def check(wake: Wake, default_queue: str) -> CheckedWake:
    if not isinstance(wake, Wake):
        raise InvalidJob(f"Expected Wake(type, key), not {type(wake).__name__}.")
    queue = default_queue if wake.queue is None else wake.queue
    validation.check_name("type", wake.type)
    validation.check_name("queue", queue)
    validation.check_key(wake.key)
    validation.check_delay(wake.delay)
    payload = None if wake.payload is None else validation.encode_payload(wake.payload)
    return CheckedWake(wake.type, wake.key, queue, round(wake.delay * 1e6), payload)


def as_rows(wakes: Iterable[CheckedWake], realm: str, now: datetime | None) -> bytes:
    """New rows for the wakes, in CBOR. Only a delayed wake needs `now`, the database's time."""
    rows = []
    for wake in wakes:
        row = {
            "id": (realm, wake.type, wake.key),
            "realm": realm,
            "type": wake.type,
            "key": wake.key,
            "queue": wake.queue,
            "generation": secrets.token_hex(16),
            **wake.payload_field(),
        }
        if wake.micros:
            assert now is not None
            row |= {"createdAt": now, "runAt": now + timedelta(microseconds=wake.micros)}
        rows.append(row)
    return cbor2.dumps(rows)


def as_statement(wake: CheckedWake, realm: str) -> tuple[str, dict[str, str]]:
    """A call of `fn::wake_job` whose variables are plain strings, which no SDK alters."""
    options = {"realm": realm, "queue": wake.queue, "delay": wake.micros / 1e6}
    encoded = base64.b64encode(cbor2.dumps(options | wake.payload_field())).decode()
    name = f"wake_{secrets.token_hex(6)}"  # Several of these may share a transaction.
    decoded = f"encoding::cbor::decode(encoding::base64::decode(${name}))"
    variables = {f"{name}_type": wake.type, f"{name}_key": wake.key, name: encoded}
    return f"fn::wake_job(${name}_type, ${name}_key, {decoded});", variables
