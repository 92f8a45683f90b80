"""Runs a second, from successive reports."""

from collections.abc import Sequence

from scribe_worker._inspection.fleet import Fleet
from scribe_worker._model.outcomes import Total
from scribe_worker._queue.protocol import Report


def rates(recent: Sequence[Fleet]) -> dict[str, float]:
    """From each live replica's first and last report, by that replica's own clock."""
    firsts: dict[str, Report] = {}
    for fleet in recent:
        for replica in fleet.replicas:
            firsts.setdefault(replica.report.replica, replica.report)
    found = {total.value: 0.0 for total in Total}
    for replica in recent[-1].replicas:
        last = replica.report
        first = firsts[last.replica]
        seconds = last.uptime - first.uptime
        if seconds > 0:
            for name in found:
                found[name] += (last.totals[name] - first.totals[name]) / seconds
    return found
