"""The rules of time by which a run is stopped before anyone else may start its job.

claim or renewal sent          stop the run        kill it       lease expires
|---- renew ----|------ retry ------|---- grace ----|--- margin ---|
|<---------- trusted_for ---------->|
"""

from scribe_worker._executor.frames import HOOK_SECONDS

GRACE_SECONDS = 5.0  # The longest that a stopped run has before it is killed.
LEAVE_SECONDS = HOOK_SECONDS  # What an idle executor has to close its lifespans.
RETRY_SECONDS = 0.5  # Between tries at a server that is down.
FLUSH_SECONDS = 2.0  # For a drain's last outcomes and releases, past its deadline if need be.
LONGEST_RENEWAL_SECONDS = 5.0
LONGEST_START_SECONDS = 10.0
LATE_NOTICE_SECONDS = 600.0  # Word of an expired lease still shows that its job killed nothing.


class LeaseTiming:
    def __init__(self, lease: float, renew: float) -> None:
        self.lease = lease
        self.renew = renew
        # Of the time between a renewal and the expiry, the last third is for stopping the run:
        # half as the handler's grace, half as a margin for the kill.
        self.grace = min(GRACE_SECONDS, (lease - renew) / 6)
        self.trusted_for = lease - 2 * self.grace
        # Short enough to try again on a new connection before the leases are given up.
        self.renewal_deadline = min(LONGEST_RENEWAL_SECONDS, (self.trusted_for - renew) / 2)
        # A claim reserves a limited start for this long. If its replica dies, that is all it costs.
        self.start_within = min(LONGEST_START_SECONDS, lease / 2)

    def grace_left(self, proven_at: float, now: float) -> float:
        """The grace that a run can still be given, once its lease is lost."""
        expires_in = proven_at + self.lease - now
        return max(0, min(self.grace, expires_in - self.grace))


def timeout_grace(timeout: float) -> float:
    return min(GRACE_SECONDS, max(0.5, timeout / 2))


def drain_grace(drain_seconds: float, hurried: bool) -> float:
    """The end of a drain, in which its runs have their signal."""
    grace = min(GRACE_SECONDS, drain_seconds / 5)
    return min(grace, 1) if hurried else grace
