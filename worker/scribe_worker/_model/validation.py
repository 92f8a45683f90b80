"""The limits on names, keys, payloads and times. `fn::wake_job` enforces the same figures."""

import math
import re
from datetime import datetime
from typing import Any

import msgspec

from scribe_worker.errors import InvalidJob

NAME_LENGTH = 128
KEY_BYTES = 1024
PAYLOAD_BYTES = 64 * 1024
PAYLOAD_DEPTH = 32
DELAY_SECONDS = 100 * 365 * 86400

_NAME = re.compile(rf"[A-Za-z0-9_][A-Za-z0-9_.:/-]{{0,{NAME_LENGTH - 1}}}")
NAME_RULE = f"1 to {NAME_LENGTH} letters, digits or _ . : / -, starting with a letter, digit or _"
_TOO_DEEP = f"A payload may nest {PAYLOAD_DEPTH} levels deep; flatten it."


def is_name(name: object) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def check_name(what: str, name: str) -> None:
    if not is_name(name):
        raise InvalidJob(f"A job's {what} must be {NAME_RULE}.")


def check_key(key: str) -> None:
    if not isinstance(key, str):
        raise InvalidJob(f"A job's key must be a string, not {type(key).__name__}.")
    try:
        size = len(key.encode())
    except UnicodeEncodeError:
        raise InvalidJob("A job's key must be valid Unicode text.") from None
    if size > KEY_BYTES:
        raise InvalidJob(f"A job's key may be {KEY_BYTES} bytes, not {size}; use a digest of it.")


def check_delay(delay: float) -> None:
    number = isinstance(delay, int | float) and not isinstance(delay, bool)
    if not number or not 0 <= delay <= DELAY_SECONDS:
        raise InvalidJob(f"A delay must be a number of seconds from 0 to {DELAY_SECONDS}.")


def check_time(at: datetime) -> None:
    if not isinstance(at, datetime) or at.utcoffset() is None or not 1970 <= at.year < 2200:
        raise InvalidJob("A time must be a datetime with a time zone, from 1970 to 2199.")


def encode_payload(payload: object) -> bytes:
    """Return a payload as JSON, refusing whatever would not come back as it was given."""
    try:
        plain = msgspec.to_builtins(payload)
        if not isinstance(plain, dict):
            raise InvalidJob("A payload must be a JSON object: a dict, a Struct or a dataclass.")
        encoded = msgspec.json.encode(plain)
    except RecursionError:
        raise InvalidJob(_TOO_DEEP) from None
    except (TypeError, UnicodeEncodeError):
        raise InvalidJob("A payload may hold only JSON values and valid Unicode text.") from None
    if len(encoded) > PAYLOAD_BYTES:
        raise InvalidJob(
            f"A payload may be {PAYLOAD_BYTES} bytes of JSON, not {len(encoded)}; "
            "store the data elsewhere and pass its ID."
        )
    # A Struct's type restores its dicts' keys; nothing would restore those of a plain dict.
    _check_values(plain, 1, string_keys=isinstance(payload, dict))
    return encoded


def _check_values(value: Any, depth: int, string_keys: bool) -> None:
    if isinstance(value, dict | list | tuple):
        if depth > PAYLOAD_DEPTH:
            raise InvalidJob(_TOO_DEEP)
        if isinstance(value, dict):
            if string_keys and not all(isinstance(name, str) for name in value):
                raise InvalidJob("A payload's field names must be strings.")
            value = value.values()
        for item in value:
            _check_values(item, depth + 1, string_keys)
    elif isinstance(value, float) and not math.isfinite(value):
        raise InvalidJob("A payload can't hold NaN or infinity; use null or a string.")
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise InvalidJob("A payload's integers must fit in 64 signed bits; use a string.")
