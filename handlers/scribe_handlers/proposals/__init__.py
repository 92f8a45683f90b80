"""Keeps every open proposal's comparison fresh: see docs/built-in/proposals.md."""
