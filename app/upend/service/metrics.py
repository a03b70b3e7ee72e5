"""Prometheus metrics for `/metrics`, and the log event for each trial that ends."""

import logging
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from upend.common.enums import ACTIVE_STATUSES, Status
from upend.common.logs import log_event
from upend.store import queue
from upend.store.database import TRANSIENT_DATABASE_ERRORS, Database

log = logging.getLogger(__name__)

_DURATION_BUCKETS_S = (
    0.002,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    5,
    10,
    30,
    60,
    300,
    1800,
    10800,
)
_LOGGED_FIELDS = ("evaluation_id", "cell", "task", "policy", "status", "success", "failure_reason", "error")


class _QueueCollector(Collector):
    """Queries the queue at each scrape, because only the database holds its state."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        depth = GaugeMetricFamily("upend_queue_depth", "Trials not yet ended.", labels=("kind", "status"))
        try:
            with self._database.begin_read() as db:
                for kind in ("single", "evaluation"):
                    for status in ACTIVE_STATUSES:
                        depth.add_metric(
                            (kind, status), queue.count_pending_trials(db, kind == "single", status)
                        )
        except TRANSIENT_DATABASE_ERRORS:
            depth.samples.clear()
        yield depth
        yield GaugeMetricFamily("upend_database_up", "Whether the database answers.", bool(depth.samples))


class Metrics:
    def __init__(self, database: Database) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_QueueCollector(database))

        def create_histogram(name: str, description: str, *labels: str) -> Histogram:
            return Histogram(
                f"upend_{name}_seconds", description, labels, registry=registry, buckets=_DURATION_BUCKETS_S
            )

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"upend_{name}", description, labels, registry=registry)

        self.request_duration = create_histogram(
            "request", "From a request to its reply.", "method", "route", "status"
        )
        self.open_connections = Gauge(
            "upend_open_connections", "Connections being served.", ("kind",), registry=registry
        )
        self.workers_lost = create_counter("workers_lost", "Workers that died or hung during a job.")
        self._wait_duration = create_histogram(
            "trial_wait", "From a trial's submission to its start.", "kind"
        )
        self._run_duration = create_histogram(
            "trial_run", "From a trial's start to its result, with its batch.", "kind"
        )
        self._trial_outcomes = create_counter(
            "trials", "Trials that ran to an end.", "cell", "task", "policy", "outcome", "failure_reason"
        )
        self._stopped_trials = create_counter(
            "trials_stopped", "Trials that were cancelled, or interrupted by a restart.", "status"
        )

    def record_ended_trials(self, trials: Iterable[queue.EndedTrial]) -> None:
        """Count and log the trials that `queue.finish_trials` returned, once they are committed."""
        for trial in trials:
            is_finished = trial["status"] == Status.FINISHED
            outcome = ("success" if trial["success"] else "failure") if is_finished else trial["status"]
            reason = trial.get("failure_reason") or ""
            self._trial_outcomes.labels(trial["cell"], trial["task"], trial["policy"], outcome, reason).inc()
            kind = "evaluation" if trial["evaluation_id"] else "single"
            self._wait_duration.labels(kind).observe(
                (trial["started_at"] - trial["created_at"]).total_seconds()
            )
            self._run_duration.labels(kind).observe((trial["ended_at"] - trial["started_at"]).total_seconds())
            level = logging.INFO if is_finished and not trial.get("error") else logging.WARNING
            log_event(
                log,
                "trial ended",
                level,
                trial_id=trial["id"],
                **{name: trial.get(name) for name in _LOGGED_FIELDS},
            )

    def record_stopped_trials(self, status: str, trial_count: int, **log_fields: str | None) -> None:
        """Count and log trials that were cancelled or interrupted."""
        if trial_count:
            self._stopped_trials.labels(status).inc(trial_count)
            log_event(log, f"trials {status}", logging.INFO, number=trial_count, **log_fields)
