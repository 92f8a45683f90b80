"""The service account that reads private repositories: see docs/private-repositories.md."""

from scribe_handlers.access.checks import check_access
from scribe_handlers.access.credential import CREDENTIAL_REFUSED, CredentialRefused

__all__ = ["CREDENTIAL_REFUSED", "CredentialRefused", "check_access"]
