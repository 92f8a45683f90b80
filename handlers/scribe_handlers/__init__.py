"""The built-in jobs. They use scribe_worker's public API alone."""

from scribe_handlers.app import app

__all__ = ["app"]
