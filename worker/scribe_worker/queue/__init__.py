"""Who runs which job now, in Valkey. All of it may be lost at any moment."""
