"""Jobs in SurrealDB, the source of truth."""
