"""A realm's gauges for Prometheus: all of them for the dashboard, and its own for a replica."""

from collections.abc import Iterator, Sequence

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from scribe_worker._backend import Backend
from scribe_worker._inspection import fleet as fleets
from scribe_worker._inspection.snapshot import Snapshot
from scribe_worker._observe.metrics import Gauges, gauge_families
from scribe_worker.records import JobState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_LABELS = ["realm", "queue", "type"]


async def measure(backend: Backend, types: Sequence[str]) -> dict[tuple[str, str], Gauges]:
    """The gauges of a replica's queues and types. Jobs that are due later cost it nothing."""
    fleet = await fleets.survey(backend, backend.settings.queues)
    gauges = {}
    for queue in backend.settings.queues:
        due = await backend.store.controls.due(queue, types)
        dead = await backend.store.controls.dead(queue, types)
        holds = await fleets.oldest_holds(backend, fleet, queue, list(due))
        for type in types:
            count, lag = due.get(type, (0, 0))
            gauges[queue, type] = Gauges(count, lag, dead[type], holds.get(type))
    return gauges


def render(snapshot: Snapshot) -> bytes:
    return generate_latest(_Realm(snapshot))


class _Realm(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        realm = self._snapshot.realm
        series = []
        jobs = GaugeMetricFamily("scribe_jobs", "Jobs by state.", labels=[*_LABELS, "state"])
        for line in self._snapshot.lines:
            labels = [realm, line.queue, line.type]
            series.append((labels, Gauges(line.due + line.running, line.lag, line.dead, line.hold)))
            for state in JobState:
                jobs.add_metric([*labels, state], getattr(line, state))
        yield from gauge_families(_LABELS, series)
        yield jobs

        replicas = GaugeMetricFamily("scribe_replicas", "Live replicas.", labels=["realm", "queue"])
        for queue, reports in self._snapshot.fleet.reports.items():
            replicas.add_metric([realm, queue], len(reports))
        yield replicas
