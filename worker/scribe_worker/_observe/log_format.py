"""Turns an event and its fields into one line: JSON, or text for a terminal."""

import json
import re
import time
from datetime import datetime
from typing import Any

import msgspec

from scribe_worker.text import printable

_COLOURS = {"warning": "33", "error": "31", "critical": "31"}
_URL_SECRETS = re.compile(r"(\w://)(?:[^/\s]*@)?([^\s?]*)(?:\?\S*)?")  # Credentials and query.


def without_url_secrets(text: str) -> str:
    return _URL_SECRETS.sub(r"\1\2", text)


class Format:
    def __init__(self, *, as_text: bool, coloured: bool, exception_text: bool) -> None:
        self._as_text = as_text
        self._coloured = coloured
        self._exception_text = exception_text
        self._stamp = (0, "")  # The latest millisecond, and how it is written.
        self._encode_quickly = msgspec.json.Encoder(enc_hook=self._plain).encode
        self._encode = json.JSONEncoder(
            separators=(",", ":"), allow_nan=False, default=self._plain
        ).encode

    def own_line(self, level: str, event: str, fields: dict[str, Any]) -> bytes:
        """As `line`, and faster, for the worker's own fields, which hold only plain values."""
        if not self._as_text:
            try:
                whole = {"time": self._now(), "level": level, "event": event, **fields}
                data = self._encode_quickly(whole)
            except (ValueError, TypeError, OverflowError):
                pass
            else:
                if data.isascii():  # Anything else must be escaped, as it could steer a terminal.
                    return data + b"\n"
        return self.line(level, event, fields)

    def line(self, level: str, event: str, fields: dict[str, Any]) -> bytes:
        write = self._text if self._as_text else self._json
        return f"{write(level, event, fields)}\n".encode(errors="replace")

    def unquoted(self, value: object) -> object:
        """An exception's class in its place, unless its text is wanted."""
        if isinstance(value, BaseException) and not self._exception_text:
            return type(value).__name__
        return value

    def _json(self, level: str, event: str, fields: dict[str, Any]) -> str:
        whole = merge({"time": self._now(), "level": level, "event": event}, fields)
        try:
            return self._encode(whole)
        except (ValueError, TypeError):
            return self._encode({name: self._encodable(value) for name, value in whole.items()})

    def _text(self, level: str, event: str, fields: dict[str, Any]) -> str:
        flat = dict(fields)
        if isinstance(flat.get("diagnostic"), dict):
            flat |= flat.pop("diagnostic")
        below = str(flat.pop("traceback", "")).splitlines()
        pairs = " ".join(
            f"{name}={self._shown(value)}" for name, value in flat.items() if value is not None
        )
        event = printable(event).ljust(18)
        if self._coloured:
            event = f"\x1b[{_COLOURS.get(level, '1')}m{event}\x1b[0m"
        first = f"{self._now()[11:19]} {level.upper():<7} {event} {printable(pairs)}".rstrip()
        return "\n".join([first, *map(printable, below)])

    def _shown(self, value: object) -> str:
        if isinstance(value, dict | list | tuple):  # `str` would quote any exception inside.
            return self._encode(self._encodable(value))
        return self._plain(value)

    def _encodable(self, value: object) -> object:
        try:
            self._encode(value)
        except (ValueError, TypeError):  # NaN, a cycle, or a dict with odd keys.
            return self._plain(value)
        return value

    def _plain(self, value: object) -> str:
        return str(self.unquoted(value))

    def _now(self) -> str:
        millisecond = time.time_ns() // 1_000_000
        latest, written = self._stamp
        if millisecond != latest:
            second, fraction = divmod(millisecond, 1000)
            if second != latest // 1000:
                moment = datetime.fromtimestamp(second).astimezone()
                written = moment.isoformat(timespec="milliseconds")
            written = f"{written[:20]}{fraction:03}{written[23:]}"
            self._stamp = (millisecond, written)
        return written


def merge(reserved: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Both together. A field whose name is taken by another value becomes `extra_NAME`."""
    merged = dict(reserved)
    for name, value in fields.items():
        if name not in reserved:
            merged[name] = value
        elif not (isinstance(value, str) and value == reserved[name]):
            merged[f"extra_{name}"] = value
    return merged
