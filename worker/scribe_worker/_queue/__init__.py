"""Who runs which job now. All of it may be lost at any moment."""
