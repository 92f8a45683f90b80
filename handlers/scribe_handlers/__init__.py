"""The built-in jobs: `app` runs them, and `scribe_handlers.api` is for the code that uses them."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["app"]

if TYPE_CHECKING:
    from scribe_handlers.app import app
else:

    class _Package(ModuleType):
        """Loads `app` on first use.

        Loading it takes VAULT_TOKEN out of the environment, which is right for a worker and wrong
        for `scribe-admin` or a web tier. A module's `__getattr__` would not do, since importing
        the submodule of the same name would hide it.
        """

        @property
        def app(self):
            return import_module("scribe_handlers.app").app

        @app.setter
        def app(self, submodule):
            """The import system offers the submodule here, and the name stays the App's."""

    sys.modules[__name__].__class__ = _Package
