"""Keeps every open proposal's comparison fresh: see docs/proposals.md."""
