"""Parsers for settings. Each raises ValueError with the words that follow "NAME must be"."""

import math
import re
from typing import TypeVar
from urllib.parse import SplitResult, urlsplit

N = TypeVar("N", int, float)

_HOST_AND_PORT = re.compile(r"(\w[\w-]*(\.[\w-]+)*\.?|\[[\w:.%]+\])(:[0-9]+)?")
_STRAY = re.compile(r"[\s\\\x00-\x1f\x7f]")


class HasCredentials(ValueError):
    """A URL holds a user or a password where it may not. Catch it to say where they belong."""


def number(text: str, kind: type[N], low: float, high: float) -> N:
    """A finite `int` or `float` from `low` to `high`, both included."""
    try:
        value = kind(text)
        if low <= value <= high and math.isfinite(value):
            return value
    except (ValueError, OverflowError):
        pass
    noun = "a whole number" if kind is int else "a number"
    raise ValueError(f"{noun} from {low} to {high}, not {text[:40]!r}")


def url(text: str, *schemes: str, credentials: bool = False, query: bool = False) -> SplitResult:
    """The parts of a server's URL: one host, and perhaps a port and a path.

    No error quotes the text, since it may hold a password.
    """
    form = f"a URL like {' or '.join(f'{scheme}://host:port' for scheme in schemes)}"
    try:
        parts = urlsplit(text)
    except ValueError:
        raise ValueError(form) from None
    if parts.scheme not in schemes:
        raise ValueError(form)
    if "@" in parts.netloc and not credentials:
        raise HasCredentials("free of credentials")
    # An unescaped / ? or # ends a password early, and its first half would be taken for the host.
    if "@" in parts.path + parts.query + parts.fragment:
        raise ValueError(f"{form}, with any / ? # or @ in a password or path percent-encoded")
    userinfo, _, host_and_port = parts.netloc.rpartition("@")
    if _STRAY.search(text.replace(userinfo, "", 1)):
        raise ValueError(f"{form}, without spaces or backslashes")
    if not _HOST_AND_PORT.fullmatch(host_and_port) or not _has_usable_port(parts):
        raise ValueError(f"{form}, with one host and a port from 1 to 65535")
    if "#" in text:
        raise ValueError(f"{form}, without a #")
    if "?" in text and not query:
        raise ValueError(f"{form}, without a ?")
    return parts


def _has_usable_port(parts: SplitResult) -> bool:
    try:
        return parts.port != 0
    except ValueError:
        return False
