"""The asset jobs' settings. An empty value is an unset one, as Compose passes it."""

import os
import re
import ssl
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import msgspec

from scribe_worker import ConfigError, read_secret


class NotConfigured(ConfigError):
    """This deployment has no such store."""


class SearchSettings(msgspec.Struct, frozen=True):
    url: str
    index: str
    user: str
    password_file: str
    ca_file: str

    @classmethod
    def from_env(cls) -> Self:
        if not (url := _text("OPENSEARCH_URL")):
            raise NotConfigured("OPENSEARCH_URL is not set", code="search_not_configured")
        index = _text("OPENSEARCH_INDEX") or "scribe-assets"
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", index):
            raise ConfigError("OPENSEARCH_INDEX must be lower-case letters, digits, - and _")
        user, password_file = _text("OPENSEARCH_USER"), _text("OPENSEARCH_PASSWORD_FILE")
        if bool(user) != bool(password_file):
            raise ConfigError("Set both OPENSEARCH_USER and OPENSEARCH_PASSWORD_FILE, or neither")
        if ":" in user:
            raise ConfigError("OPENSEARCH_USER must be a name alone, with no colon or password")
        return cls(_url(url), index, user, password_file, _text("OPENSEARCH_CA_FILE"))

    def password(self) -> str:
        return read_secret(self.password_file, "OPENSEARCH_PASSWORD_FILE")

    def trust(self) -> ssl.SSLContext | None:
        """None stands for the system's CAs."""
        try:
            return ssl.create_default_context(cafile=self.ca_file) if self.ca_file else None
        except OSError:
            raise ConfigError(
                f"OPENSEARCH_CA_FILE ({self.ca_file}) must be a readable PEM certificate"
            ) from None


class Limits(msgspec.Struct, frozen=True):
    """What one image may cost."""

    bytes: int
    pixels: int
    seconds: int

    @classmethod
    def from_env(cls) -> Self:
        return cls(
            _number("SCRIBE_THUMBNAIL_MAX_BYTES", 64 << 20, 1, 1 << 30),
            _number("SCRIBE_THUMBNAIL_MAX_PIXELS", 120_000_000, 1, 1_000_000_000),
            _number("SCRIBE_THUMBNAIL_TIMEOUT_SECONDS", 30, 1, 120),
        )


def thumbnail_dir() -> Path:
    if not (folder := _text("SCRIBE_THUMBNAIL_DIR")):
        raise NotConfigured("SCRIBE_THUMBNAIL_DIR is not set", code="thumbnails_not_configured")
    return Path(folder).absolute()


def check_interval() -> int:
    return _number("ASSET_CHECK_INTERVAL_SECONDS", 60, 1, 86400)


def check_settings() -> None:
    """Refuse to start with a setting that could never work."""
    check_interval()
    Limits.from_env()
    if _text("OPENSEARCH_URL"):
        search = SearchSettings.from_env()
        search.trust()
        if search.user:
            search.password()


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _number(name: str, default: int, low: int, high: int) -> int:
    text = _text(name) or str(default)
    if not (re.fullmatch(r"[0-9]{1,12}", text) and low <= int(text) <= high):
        raise ConfigError(f"{name} must be a whole number from {low} to {high}, not {text!r}")
    return int(text)


def _url(text: str) -> str:
    # The value is never quoted back, since it may hold a password.
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or url.query or url.fragment or re.search(r"[\s\\]", text):
        raise ConfigError("OPENSEARCH_URL must be http(s)://host[:port][/path]")
    if "@" in url.netloc:
        raise ConfigError(
            "OPENSEARCH_URL can't hold a user or a password:"
            " set OPENSEARCH_USER and OPENSEARCH_PASSWORD_FILE"
        )
    return text.rstrip("/")
