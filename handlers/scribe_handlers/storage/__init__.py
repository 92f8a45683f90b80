"""Read-only access to Git repositories. Start at `RepositoryStorage` and `configured_storage`."""

from typing import TYPE_CHECKING

from scribe_handlers.settings import StorageSettings
from scribe_handlers.storage.errors import (
    GitError,
    InvalidName,
    MissingObjects,
    RepositoryHidden,
    StorageError,
)
from scribe_handlers.storage.git import GitResult, run_git
from scribe_handlers.storage.local import LocalRepository
from scribe_handlers.storage.names import check_repository
from scribe_handlers.storage.protocol import (
    INCARNATION_REF,
    DirectoryPage,
    Presence,
    Refs,
    RepositoryStorage,
)

if TYPE_CHECKING:
    from scribe_handlers.wiring import configured_storage, open_storage

__all__ = [
    "INCARNATION_REF",
    "DirectoryPage",
    "GitError",
    "GitResult",
    "InvalidName",
    "LocalRepository",
    "MissingObjects",
    "Presence",
    "Refs",
    "RepositoryHidden",
    "RepositoryStorage",
    "StorageError",
    "StorageSettings",
    "check_repository",
    "configured_storage",
    "open_storage",
    "run_git",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        # Users find these two here. `wiring` is built on this package, so it loads on first use.
        if name in ("configured_storage", "open_storage"):
            from importlib import import_module

            return getattr(import_module("scribe_handlers.wiring"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
