"""What the worker refuses to start with."""

import os
import stat

from loguru import logger

from scribe_handlers.access.credential import read_credential
from scribe_handlers.settings import StorageSettings
from scribe_worker import ConfigError


def check_access() -> None:
    """Raise `ConfigError` unless the storage and credential settings fit together.

    A credential that has lapsed only draws a warning, since it can be replaced while we run.
    """
    settings = StorageSettings.from_env()
    if settings.ca_file and not (
        settings.ca_file.is_file() and os.access(settings.ca_file, os.R_OK)
    ):
        raise ConfigError(
            f"SCRIBE_STORAGE_CA_FILE ({settings.ca_file}) must be a readable PEM file"
        )
    if settings.credential_file is None:
        if os.environ.get("SCRIBE_AUTH_SERVER", "").strip():
            raise ConfigError(
                "SCRIBE_READER_CREDENTIAL_FILE is required for authenticated deployments"
            )
        return
    read_credential(settings.credential_file).warn_if_expiring()
    if settings.credential_file.stat().st_mode & stat.S_IROTH:
        logger.warning("credential_world_readable", path=str(settings.credential_file))
