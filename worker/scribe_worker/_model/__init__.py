"""What jobs, wakes and outcomes are, and the decisions about them. No I/O and no drivers."""
