"""Where jobs are kept: the source of truth."""
