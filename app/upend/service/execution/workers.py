"""Local worker processes that run jobs."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from upend.common.child_process import ChildProcess
from upend.service.execution.jobs import Job, JobResult
from upend.service.execution.process_clock import read_unstarved_clock
from upend.service.process_pool import ProcessPool
from upend.service.settings import Settings
from upend.skills.rollout import TrajectoryArrays

POLL_INTERVAL_S = 1.0
START_TIMEOUT_S = 30.0
"""Added to the timeout of a new worker's first job, for its imports."""


class WorkerLostError(Exception):
    """The worker died or hung, or its job was cancelled. It was killed, and each trial used one attempt."""


class JobExecutor(Protocol):
    worker_count: int
    """The number of jobs to submit concurrently."""

    def run_job(
        self, job: Job, on_frame: Callable[[TrajectoryArrays], None], is_job_active: Callable[[], bool]
    ) -> JobResult:
        """Run `job`, polling `is_job_active` after each frame and each POLL_INTERVAL_S without a message."""

    def reap_idle_workers(self) -> None: ...

    def close(self) -> None: ...


class WorkerProcess(ChildProcess):
    def __init__(self, settings: Settings, niceness: int) -> None:
        self._timeout_s = settings.worker_timeout_s
        super().__init__("upend.service.execution.worker_main", self._timeout_s)
        self.channel.send((settings.bundle, self._timeout_s, niceness))
        self._has_started = False

    def run_job(
        self, job: Job, on_frame: Callable[[TrajectoryArrays], None], is_job_active: Callable[[], bool]
    ) -> JobResult:
        """Wait for the result. Each frame, and each heartbeat (None), restarts the timeout."""
        read_clock = partial(read_unstarved_clock, self.process.pid)
        try:
            self.channel.send(job)
            deadline = read_clock() + self._timeout_s + (0 if self._has_started else START_TIMEOUT_S)
            while self.channel.poll() or read_clock() < deadline:
                if self.channel.poll(POLL_INTERVAL_S):
                    message = self.channel.recv()
                    self._has_started = True
                    if isinstance(message, JobResult):
                        return message
                    if message is not None:
                        on_frame(message)
                    deadline = read_clock() + self._timeout_s
                if not is_job_active():
                    raise WorkerLostError("The job was cancelled.")
        except BlockingIOError:
            pass  # A message stalled past the channel's timeout.
        except (EOFError, OSError) as error:
            raise WorkerLostError(f"The worker process died with status {self.stop_process()}.") from error
        raise WorkerLostError(f"The worker process gave no answer in {self._timeout_s:g} s.")


class WorkerPool(ProcessPool[WorkerProcess]):
    """Workers of one priority. The caller limits the concurrent jobs, and thereby the number of workers."""

    def __init__(self, settings: Settings, worker_count: int, niceness: int, min_worker_count: int) -> None:
        super().__init__(partial(WorkerProcess, settings, niceness), min_worker_count)
        self.worker_count = worker_count

    def run_job(
        self, job: Job, on_frame: Callable[[TrajectoryArrays], None], is_job_active: Callable[[], bool]
    ) -> JobResult:
        with self.acquire_worker() as worker:
            return worker.run_job(job, on_frame, is_job_active)
