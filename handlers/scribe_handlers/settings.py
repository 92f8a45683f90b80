"""The settings that the built-in jobs share. An empty value is unset, as Compose passes it."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

import msgspec

from scribe_worker import ConfigError

_FORMS = "file:///path/to/repositories, http(s)://host[:port][/path] or tls://host[:port][/path]"
NOT_CONFIGURED = f"No repository storage is configured: set SCRIBE_STORAGE_ENDPOINT to {_FORMS}"


class StorageSettings(msgspec.Struct, frozen=True):
    endpoint: str | None
    mirror_dir: Path
    mirror_idle_seconds: float = 86400.0
    ca_file: Path | None = None
    server_name: str | None = None
    credential_file: Path | None = None
    auth_server_name: str | None = None

    def __post_init__(self) -> None:
        if self.credential_file and not (self.endpoint or "").startswith("tls://"):
            raise ConfigError(
                "SCRIBE_READER_CREDENTIAL_FILE requires a tls:// storage endpoint:"
                " set SCRIBE_STORAGE_ENDPOINT to one, or unset the credential"
            )

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> Self:
        """Read and validate the settings. An empty value is an unset one, as Compose passes it."""
        caches = env.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        mirrors = env.get("SCRIBE_MIRROR_DIR") or Path(caches, "scribe-worker/mirrors")
        endpoint = env.get("SCRIBE_STORAGE_ENDPOINT", "").strip()
        ca_file = env.get("SCRIBE_STORAGE_CA_FILE")
        credential_file = env.get("SCRIBE_READER_CREDENTIAL_FILE")
        return cls(
            endpoint=_endpoint(endpoint) if endpoint else None,
            mirror_dir=Path(mirrors).absolute(),
            mirror_idle_seconds=_seconds(env.get("SCRIBE_MIRROR_IDLE_SECONDS") or "86400"),
            ca_file=Path(ca_file).absolute() if ca_file else None,
            server_name=host_name(env, "SCRIBE_STORAGE_TLS_SERVER_NAME"),
            credential_file=Path(credential_file).absolute() if credential_file else None,
            auth_server_name=host_name(env, "SCRIBE_AUTH_TLS_SERVER_NAME"),
        )


def host_name(env: Mapping[str, str], setting: str) -> str | None:
    name = env.get(setting, "").strip()
    if name and not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ConfigError(f"{setting} must be a host name alone, such as git.internal")
    return name or None


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise ConfigError(f"SCRIBE_MIRROR_IDLE_SECONDS must be a positive number, not {text!r}")


def _endpoint(text: str) -> str:
    if text.startswith("file://") and (folder := text.removeprefix("file://")):
        # Both a real URL and a path pasted after the scheme are in common use.
        path = Path(folder if Path(folder).exists() else unquote(folder))
        return f"file://{path.absolute()}"
    # The value is never quoted back, since it may hold a password.
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https", "tls") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or url.query or url.fragment or re.search(r"[\s\\]", url.netloc):
        raise ConfigError(f"SCRIBE_STORAGE_ENDPOINT must be {_FORMS}")
    if "@" in url.netloc:
        raise ConfigError(
            "SCRIBE_STORAGE_ENDPOINT can't hold a user or a password: read private repositories"
            " through tls:// and SCRIBE_READER_CREDENTIAL_FILE"
        )
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/')}"
