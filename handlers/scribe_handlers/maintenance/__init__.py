"""Deals with the data of renamed and deleted repositories: see docs/built-in/orphaned-data.md."""
