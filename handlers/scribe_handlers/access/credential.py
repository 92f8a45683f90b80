"""The credential file: its format, and what its dates mean."""

import errno
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from loguru import logger

from scribe_worker import ConfigError, PublicError

CREDENTIAL_REFUSED = "worker_credential_refused"
CREDENTIAL_UNREADABLE = "worker_credential_unreadable"
MAX_DAYS = 365
NAME = re.compile(r"\A[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\Z")
"""An account or a credential ID. Both go into Vault's paths, and the first into a certificate."""

_WARN_WITHIN = timedelta(days=21)
_MAX_BYTES = 1 << 20


class CredentialRefused(PublicError):
    """The credential has expired or been revoked, or its account is disabled."""

    def __init__(self, account: str, reason: str) -> None:
        super().__init__(f"The credential of account {account} {reason}", code=CREDENTIAL_REFUSED)


class Credential(msgspec.Struct, frozen=True, rename="camel"):
    endpoint: str
    ca: str
    account: Annotated[str, msgspec.Meta(pattern=NAME.pattern)]
    id: Annotated[str, msgspec.Meta(pattern=NAME.pattern)]
    key: str
    expires_at: Annotated[datetime, msgspec.Meta(tz=True)]

    def __repr__(self) -> str:
        return f"<Credential {self.id} of {self.account}>"

    def __rich_repr__(self) -> list[tuple[str, str]]:
        return [("account", self.account), ("id", self.id)]

    @property
    def time_left(self) -> timedelta:
        return self.expires_at - datetime.now(UTC)

    def warn_if_expiring(self) -> None:
        if (left := self.time_left) < _WARN_WITHIN:
            logger.warning(
                "credential_expiring" if left > timedelta() else "credential_expired",
                account=self.account,
                credential=self.id,
                expiresAt=self.expires_at.isoformat(),
            )


def is_https_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return bool(
            url.scheme == "https"
            and url.hostname
            and url.port != 0
            and not re.search(r"[\s@?#\\]", text)
        )
    except ValueError:
        return False


def unusable(path: Path, cause: str) -> ConfigError:
    return ConfigError(
        f"SCRIBE_READER_CREDENTIAL_FILE ({path}) {cause}:"
        " write a new one with scribe-admin access credentials create",
        code=CREDENTIAL_UNREADABLE,
    )


def read_credential(path: Path) -> Credential:
    """Read and validate the file, leaving its key as text. No error quotes any of its values."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES)
    except PermissionError:
        raise ConfigError(
            f"SCRIBE_READER_CREDENTIAL_FILE ({path}) is not readable: chown it to the user that"
            " the worker runs as",
            code=CREDENTIAL_UNREADABLE,
        ) from None
    except OSError as error:
        raise unusable(path, f"can't be read ({errno.errorcode.get(error.errno or 0)})") from None
    try:
        # The standard parser sees through a byte order mark and UTF-16, which editors add.
        credential = msgspec.convert(json.loads(content), Credential)
    except msgspec.ValidationError as error:
        raise unusable(path, f"is not a credential ({error})") from None
    except json.JSONDecodeError as error:
        raise unusable(path, f"is not valid JSON at line {error.lineno}") from None
    except (ValueError, RecursionError):
        raise unusable(path, "is not a JSON text file") from None
    if not is_https_url(credential.endpoint):
        raise unusable(path, "has an endpoint that is not an https:// URL")
    # The hour is for an issuer whose clock is ahead of ours.
    if credential.time_left > timedelta(days=MAX_DAYS, hours=1):
        raise unusable(path, f"expires more than {MAX_DAYS} days from now")
    return credential
