"""The built-in jobs. They use scribe_worker's public API, and the plumbing in its `_kit`."""

from scribe_handlers.app import app

__all__ = ["app"]
