"""Finds and purges what is kept about repositories that are gone: see docs/orphaned-data.md."""
