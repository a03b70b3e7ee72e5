"""Measure what the one scheduler and its database spend on a trial, which limits a cluster's size.

The workers are replaced by one real result, repeated at no cost. Everything else is the server's own code.
"""

import os
import pickle
import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import psutil
import tyro
from harness import PAPER_OBJECT_COUNT, print_metric

from upend.common import logs
from upend.schemas.evaluations import EvaluationRequest
from upend.service.cells.request_timing import RequestTiming
from upend.service.context import Service, open_service
from upend.service.execution.jobs import Job, JobResult, run_job
from upend.service.execution.scheduler import Scheduler
from upend.service.settings import Settings
from upend.service.trials import evaluations
from upend.skills.rollout import TrajectoryArrays

STDERR_DESCRIPTOR = 2
REQUEST_TIMING = RequestTiming(arrived_at_s=0, requested_at_s=0, is_declared=False)
"""Only a robot cell reads it."""


class Clocks(NamedTuple):
    wall_s: float
    server_cpu_s: float
    postgresql_cpu_s: float
    """Of PostgreSQL's writing process, if it is on this machine."""


class StubExecutor:
    """A `JobExecutor` that runs its first job, and returns that job's first result for every trial."""

    worker_count = 4

    def __init__(self, service: Service) -> None:
        self._service = service
        self._first_result: JobResult | None = None
        self._job_by_shape: dict[str, Job] = {}

    def run_job(
        self, job: Job, on_frame: Callable[[TrajectoryArrays], None], is_job_active: Callable[[], bool]
    ) -> JobResult:
        self._first_result = template = self._first_result or self._simulate_job(job)
        seqs = [trial_input.seq for trial_input in job.trial_inputs]
        shape = job.trial_inputs[0].oriented_object.solid.shape
        if shape not in self._job_by_shape or len(seqs) > len(self._job_by_shape[shape].trial_inputs):
            self._job_by_shape[shape] = job
        seq = next(iter(template.outcomes))
        result = JobResult(
            dict.fromkeys(seqs, template.outcomes[seq]), dict.fromkeys(seqs, template.recordings[seq])
        )
        # The server pays for serialising both messages.
        pickle.dumps(job)
        return pickle.loads(pickle.dumps(result))

    def measure_trial_cpu_s(self) -> float:
        """Return a real worker's processor time for each trial, over the largest batch of each shape."""
        jobs = self._job_by_shape.values()
        start_time_s = time.process_time()
        for job in jobs:
            self._simulate_job(job)
        return (time.process_time() - start_time_s) / sum(len(job.trial_inputs) for job in jobs)

    def reap_idle_workers(self) -> None: ...

    def close(self) -> None: ...

    def _simulate_job(self, job: Job) -> JobResult:
        timeout_s = self._service.settings.worker_timeout_s
        return run_job(self._service.bundle, job, timeout_s, lambda _: None, lambda: None)


def read_clocks(service: Service) -> Clocks:
    postgresql_cpu_s = 0.0
    with service.database.begin_write() as db, suppress(psutil.Error):
        if db.dialect.name == "postgresql":
            backend = psutil.Process(db.exec_driver_sql("SELECT pg_backend_pid()").scalar())
            postgresql_cpu_s = sum(backend.cpu_times()[:2])
    return Clocks(time.perf_counter(), time.process_time(), postgresql_cpu_s)


def measure_evaluation(service: Service, scheduler: Scheduler, trial_count: int) -> list[Clocks]:
    """Return the clocks before an evaluation, once it is queued, and once it has ended."""
    readings = [read_clocks(service)]
    request = EvaluationRequest(suite="paper", trials_per_object=trial_count // PAPER_OBJECT_COUNT)
    evaluation_id = evaluations.submit_evaluation(service, request, None, REQUEST_TIMING)
    readings.append(read_clocks(service))
    scheduler.notify_dispatchers("batch")
    while not evaluations.get_evaluation(service, evaluation_id).ended_at:
        time.sleep(0.1)
    return [*readings, read_clocks(service)]


@contextmanager
def log_to_temporary_file() -> Generator[None]:
    """Log at the default level, since one line for each trial is part of the cost."""
    saved_descriptor = os.dup(STDERR_DESCRIPTOR)
    with tempfile.TemporaryFile() as log_file:
        os.dup2(log_file.fileno(), STDERR_DESCRIPTOR)
        logs.configure_logging("info")
        try:
            yield
        finally:
            logs.configure_logging("warning")
            time.sleep(0.2)
            os.dup2(saved_descriptor, STDERR_DESCRIPTOR)


def main(trials: int = 100_000, database_url: str | None = None) -> None:
    """`database_url` is an empty PostgreSQL database on this machine. The default is SQLite."""
    with (
        tempfile.TemporaryDirectory() as directory,
        open_service(Settings(data_dir=directory, database_url=database_url, ray_address=None)) as service,
    ):
        service.scheduler.close()
        executor = StubExecutor(service)
        scheduler = Scheduler(
            service.database,
            service.policy_registry,
            service.change_notifier,
            service.metrics,
            service.settings,
            executor,
            service.upload_pool,
        )
        with closing(scheduler):
            measure_evaluation(service, scheduler, PAPER_OBJECT_COUNT)
            with log_to_temporary_file():
                readings = measure_evaluation(service, scheduler, trials)
        print_metric("Simulating, microseconds a trial", f"worker {executor.measure_trial_cpu_s() * 1e6:.0f}")
    for phase, before, after in zip(
        ("Queueing", "Claiming and storing"), readings, readings[1:], strict=False
    ):
        wall_us, server_us, postgresql_us = (
            (end_s - start_s) / trials * 1e6 for start_s, end_s in zip(before, after, strict=True)
        )
        print_metric(
            f"{phase}, microseconds a trial",
            f"server {server_us:.0f}, PostgreSQL {postgresql_us:.0f}, clock {wall_us:.0f}",
        )


if __name__ == "__main__":
    tyro.cli(main)
