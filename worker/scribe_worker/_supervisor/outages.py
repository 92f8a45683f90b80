"""Server errors, which the supervisor's loops log and then wait out."""

from scribe_worker._observe.log import VALKEY_ERROR_SECONDS, Throttled
from scribe_worker._queue.protocol import QueueUnavailable
from scribe_worker.errors import ConfigError, QueryError, Unavailable

SERVER_ERRORS = (Unavailable, QueryError, ConfigError)  # ConfigError: a password has changed.


class Outages:
    """Logs server errors without flooding the log."""

    def __init__(self) -> None:
        self.valkey = Throttled("valkey_error", VALKEY_ERROR_SECONDS)
        self.queue = Throttled("queue_unavailable", 10)

    def __call__(self, error: Exception) -> None:
        """Note that dispatching or settling could not go on."""
        if isinstance(error, QueueUnavailable):
            self.valkey(error)
        self.queue(error)
