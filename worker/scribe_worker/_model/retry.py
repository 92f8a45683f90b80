"""How long to wait after a failure."""

JITTER = 0.2


def backoff(attempts: int, shortest: float, longest: float, chance: float) -> float:
    """Double with each attempt. `chance`, from 0 to 1, adds jitter that stays within the bounds."""
    doubled = shortest * 2.0 ** min(attempts - 1, 64)
    high = min(longest, doubled * (1 + JITTER))
    low = max(shortest, high / (1 + JITTER))
    return low + (high - low) * chance
