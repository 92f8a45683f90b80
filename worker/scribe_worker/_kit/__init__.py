"""Plumbing shared with `scribe_handlers`, which ships in the same wheel. It is not public."""
