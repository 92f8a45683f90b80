"""Metrics in Prometheus's text format, written to a file for a textfile collector."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from prometheus_client import Metric, write_to_textfile
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from scribe_worker._observe.stats import BUCKETS, Stats
from scribe_worker._store.surreal.controls import Backlog
from scribe_worker.errors import ConfigError
from scribe_worker.settings import Settings

_LABELS = ["realm", "queue", "type"]


class Metrics(Collector):
    def __init__(self, path: str, settings: Settings, types: Sequence[str], stats: Stats) -> None:
        self._path, self._stats = str(Path(path).absolute()), stats
        self._labels = {type: [settings.realm, settings.queue, type] for type in types}
        self._backlogs: Sequence[Backlog] = ()
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            self.write(())
        except OSError as error:
            raise ConfigError(
                f"Can't write {path} ({error.strerror}); choose another WORKER_METRICS_FILE."
            ) from None

    def write(self, backlogs: Sequence[Backlog]) -> None:
        """Replace the file atomically. Without backlogs, their gauges are left out."""
        self._backlogs = backlogs
        write_to_textfile(self._path, self)

    def collect(self) -> Iterator[Metric]:
        due = GaugeMetricFamily("scribe_backlog_jobs", "Jobs due or running.", labels=_LABELS)
        lag = GaugeMetricFamily("scribe_lag_seconds", "Age of the oldest due job.", labels=_LABELS)
        for backlog in self._backlogs:
            due.add_metric(self._labels[backlog.type], backlog.due)
            lag.add_metric(self._labels[backlog.type], backlog.lag)

        stats = self._stats
        runs = CounterMetricFamily("scribe_runs", "Runs that ended.", labels=[*_LABELS, "outcome"])
        for (type, kind), count in sorted(stats.outcomes.items()):
            runs.add_metric([*self._labels[type], kind], count)

        crashes = CounterMetricFamily("scribe_crashes", "Runs whose process died.", labels=_LABELS)
        lost = CounterMetricFamily("scribe_lost_leases", "Leases given up.", labels=_LABELS)
        seconds = HistogramMetricFamily("scribe_run_seconds", "Run time.", labels=_LABELS)
        bounds = [*map(str, BUCKETS), "+Inf"]
        for type, labels in self._labels.items():
            crashes.add_metric(labels, stats.outcomes[type, "crashed"])
            lost.add_metric(labels, stats.lost_leases[type])
            counts = accumulate(stats.buckets[type, index] for index in range(len(bounds)))
            seconds.add_metric(labels, list(zip(bounds, counts, strict=True)), stats.seconds[type])
        yield from (due, lag, runs, crashes, lost, seconds)
