"""What `scribe_worker.testing` is built from."""
