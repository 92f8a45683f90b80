"""Metrics in Prometheus's text format, written to a file for a textfile collector."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, product
from pathlib import Path

from prometheus_client import Metric, write_to_textfile
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from scribe_worker._model.outcomes import STATUSES
from scribe_worker._observe.stats import BUCKETS, Stats
from scribe_worker.errors import ConfigError
from scribe_worker.settings import Settings

_LABELS = ["realm", "queue", "type"]

Backlogs = Mapping[str, Mapping[str, tuple[int, float]]]  # Queue, then type: count and lag.


class Metrics(Collector):
    def __init__(self, path: str, settings: Settings, types: Sequence[str], stats: Stats) -> None:
        self._path = Path(path).absolute()
        self._stats = stats
        self._realm = settings.realm
        self._series = list(product(settings.queues, types))
        self._backlogs: Backlogs | None = None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self.write(None)
        except OSError as error:
            raise ConfigError(
                f"Can't write {path} ({error.strerror}); choose another WORKER_METRICS_FILE."
            ) from None

    def write(self, backlogs: Backlogs | None) -> None:
        """Replace the file atomically. Without backlogs, their gauges are left out."""
        self._backlogs = backlogs
        write_to_textfile(str(self._path), self)

    def remove(self) -> None:
        """A collector would go on serving the file after its worker has gone."""
        self._path.unlink(missing_ok=True)

    def collect(self) -> Iterator[Metric]:
        due = GaugeMetricFamily("scribe_backlog_jobs", "Jobs due or running.", labels=_LABELS)
        lag = GaugeMetricFamily("scribe_lag_seconds", "Age of the oldest due job.", labels=_LABELS)
        runs = CounterMetricFamily("scribe_runs", "Runs that ended.", labels=[*_LABELS, "outcome"])
        crashes = CounterMetricFamily("scribe_crashes", "Runs whose process died.", labels=_LABELS)
        gave_up = CounterMetricFamily("scribe_gave_up", "Jobs that gave up.", labels=_LABELS)
        lost = CounterMetricFamily("scribe_lost_leases", "Leases given up.", labels=_LABELS)
        seconds = HistogramMetricFamily("scribe_run_seconds", "Run time.", labels=_LABELS)
        bounds = [*map(str, BUCKETS), "+Inf"]
        for queue, type in self._series:
            labels = [self._realm, queue, type]
            if self._backlogs is not None:
                count, age = self._backlogs[queue].get(type, (0, 0))
                due.add_metric(labels, count)
                lag.add_metric(labels, age)
            stats = self._stats.types[queue, type]
            for status in STATUSES:
                runs.add_metric([*labels, status], stats.statuses[status])
            crashes.add_metric(labels, stats.statuses["crashed"])
            gave_up.add_metric(labels, stats.gave_up)
            lost.add_metric(labels, stats.lost_leases)
            buckets = list(zip(bounds, accumulate(stats.buckets), strict=True))
            seconds.add_metric(labels, buckets, stats.seconds)
        yield from (due, lag, runs, crashes, gave_up, lost, seconds)
