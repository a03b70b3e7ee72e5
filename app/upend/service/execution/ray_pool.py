"""A `JobExecutor` that submits concurrent jobs to a Ray cluster through one driver process."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from upend.common.child_process import ChildProcess
from upend.errors import InvalidInputError, UpendError
from upend.service.execution.jobs import Job, JobResult
from upend.service.execution.workers import POLL_INTERVAL_S, WorkerLostError
from upend.service.process_pool import JobAbortedError
from upend.service.settings import MAX_WORKERS, Settings
from upend.skills.rollout import TrajectoryArrays

CONNECT_TIMEOUT_S = 120
RECONNECT_DELAY_S = 5
JOBS_PER_CORE = 2
"""So that a core has its next batch while the previous one is being stored."""
_HEAD_LOST_MESSAGE = "The Ray cluster's head is unreachable."


class _DriverProcess(ChildProcess):
    def __init__(self, settings: Settings) -> None:
        super().__init__("upend.service.execution.ray_main", CONNECT_TIMEOUT_S)
        self._address = settings.ray_address
        self._job_ids = itertools.count()
        self._pending_replies: dict[int, Future[JobResult | str]] = {}
        self._send_lock = threading.Lock()
        self.disconnection: Future[JobResult | str] = Future()
        self.channel.send((settings.ray_address, settings.bundle, settings.worker_timeout_s))

    def wait_until_connected(self) -> int:
        """Wait for the driver to connect, and return the cluster's core count."""
        try:
            core_count = self.channel.recv()
        except EOFError, OSError:
            detail = f"Ray could not join {self._address}. Check that this machine is one of its nodes."
            core_count = InvalidInputError("ray_unreachable", detail)
        if isinstance(core_count, UpendError):
            self._disconnect()
            raise core_count
        threading.Thread(target=self._receive_replies, name="ray replies", daemon=True).start()
        return core_count

    def _receive_replies(self) -> None:
        with suppress(EOFError, OSError):
            while self.channel.poll(None):
                job_id, reply = self.channel.recv()
                self._pending_replies.pop(job_id).set_result(reply)
        self._disconnect()

    def _disconnect(self) -> None:
        self.process.kill()
        with self._send_lock:
            self.stop_process()
        self.disconnection.set_result(_HEAD_LOST_MESSAGE)

    def _send_job(self, job_id: int, job: Job | None) -> None:
        with self._send_lock:
            try:
                self.channel.send((job_id, job))
            except OSError:
                self.process.kill()

    def run_job(self, job: Job, is_job_active: Callable[[], bool]) -> JobResult:
        job_id = next(self._job_ids)
        reply = self._pending_replies[job_id] = Future()
        self._send_job(job_id, job)
        while not wait((reply, self.disconnection), POLL_INTERVAL_S, "FIRST_COMPLETED").done:
            if not is_job_active():
                self._send_job(job_id, None)
                raise WorkerLostError("The job was cancelled.")
        if not reply.done():
            raise JobAbortedError(_HEAD_LOST_MESSAGE)
        if isinstance(job_result := reply.result(), str):
            raise WorkerLostError(job_result)
        return job_result


class RayPool:
    """Connects on construction, so that a wrong address fails start-up, and reconnects after a loss."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connect_lock = threading.Lock()
        self._closed_event = threading.Event()
        self._driver = _DriverProcess(settings)
        core_count = self._driver.wait_until_connected()
        if "workers" in settings.model_fields_set or not core_count:
            self.worker_count = settings.workers
        else:
            self.worker_count = min(JOBS_PER_CORE * core_count, MAX_WORKERS)

    def run_job(
        self, job: Job, on_frame: Callable[[TrajectoryArrays], None], is_job_active: Callable[[], bool]
    ) -> JobResult:
        with self._connect_lock:
            if self._driver.disconnection.done() and not self._closed_event.wait(RECONNECT_DELAY_S):
                self._driver = _DriverProcess(self._settings)
                if self._closed_event.is_set():
                    self.close()
                try:
                    self._driver.wait_until_connected()
                except UpendError as error:
                    raise JobAbortedError(error.detail) from error
            driver = self._driver
        return driver.run_job(job, is_job_active)

    def reap_idle_workers(self) -> None:
        """Do nothing: Ray stops its own idle workers."""

    def close(self) -> None:
        """Kill the driver. Ray then cancels its tasks."""
        self._closed_event.set()
        self._driver.process.kill()
