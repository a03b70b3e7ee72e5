"""Moves simulated trials from the database's queue through workers and back.

Each dispatcher is a thread that claims a job, waits for a worker to run it, and commits the result. Single
trials have their own dispatchers and workers, so they never wait for an evaluation.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from sqlalchemy import Connection

from upend.common.enums import Status
from upend.common.logs import log_event
from upend.service.change_notifier import ChangeNotifier
from upend.service.execution.dispatch import JobBuilder
from upend.service.execution.jobs import MAX_BATCH_SIZE, JobResult
from upend.service.execution.live_frames import LiveFrameBuffer, LiveFrames
from upend.service.execution.results import OUTAGE_RETRY_INTERVAL_S, ResultStore, ResultWriter, log_outage
from upend.service.execution.workers import JobExecutor, WorkerLostError, WorkerPool
from upend.service.metrics import Metrics
from upend.service.objects.upload_pool import UploadPool
from upend.service.process_pool import IDLE_TIMEOUT_S, JobAbortedError
from upend.service.settings import Settings
from upend.skills.registry import PolicyRegistry
from upend.store import queue
from upend.store.database import TRANSIENT_DATABASE_ERRORS, Database
from upend.store.rows import ClaimedTrialRow

log = logging.getLogger(__name__)

MAX_REALTIME_TRIALS = 4
MAX_ATTEMPTS = 3
MAX_INTERACTIVE_NICENESS = 5
DRAIN_TIMEOUT_S = 3.0

type DispatcherKind = Literal["single", "paced", "batch"]
"""Serves single trials at full speed, single trials in real time, or evaluations."""
type ClaimFunction = Callable[[Connection], Sequence[ClaimedTrialRow]]


@dataclass
class _Dispatcher:
    kind: DispatcherKind
    executor: JobExecutor
    claim_trials: ClaimFunction
    wake_event: threading.Event = field(default_factory=threading.Event)
    claimed_seqs: Sequence[int] = ()
    """The trials that it is running."""


def _create_dispatchers(interactive_pool: JobExecutor, evaluation_pool: JobExecutor) -> list[_Dispatcher]:
    worker_count = evaluation_pool.worker_count
    claim_singles = partial(queue.claim_single_trials, realtime=False, limit=MAX_BATCH_SIZE)
    claim_realtime = partial(queue.claim_single_trials, realtime=True, limit=1)
    claim_batch = partial(queue.claim_evaluation_batch, limit=MAX_BATCH_SIZE, workers=worker_count)
    return [
        _Dispatcher("single", interactive_pool, claim_singles),
        *(_Dispatcher("paced", interactive_pool, claim_realtime) for _ in range(MAX_REALTIME_TRIALS)),
        *(_Dispatcher("batch", evaluation_pool, claim_batch) for _ in range(worker_count)),
    ]


class Scheduler:
    def __init__(
        self,
        database: Database,
        policy_registry: PolicyRegistry,
        change_notifier: ChangeNotifier,
        metrics: Metrics,
        settings: Settings,
        evaluation_pool: JobExecutor,
        upload_pool: UploadPool,
    ) -> None:
        self.live_frames: LiveFrames = {}
        """Robot cells publish here too. An entry is removed only after its trajectory is stored."""
        self._database = database
        self._job_builder = JobBuilder(database, policy_registry, upload_pool)
        self._change_notifier = change_notifier
        self._metrics = metrics
        self._draining_event = threading.Event()
        self._stopping_event = threading.Event()
        self._orphan_event = threading.Event()
        """Set when a trial may be `running` without a dispatcher, as after a claim whose reply was lost."""
        self._result_store = ResultStore(database, metrics, self._stopping_event, self._handle_outage)
        niceness = min(MAX_INTERACTIVE_NICENESS, settings.worker_niceness)
        interactive_pool = WorkerPool(settings, MAX_REALTIME_TRIALS + 1, niceness, min_worker_count=1)
        self._executors = (interactive_pool, evaluation_pool)
        self._dispatchers = _create_dispatchers(interactive_pool, evaluation_pool)
        self._threads = [
            threading.Thread(
                target=self._run_dispatcher,
                args=(dispatcher,),
                name=f"{dispatcher.kind} dispatcher",
                daemon=True,
            )
            for dispatcher in self._dispatchers
        ]
        for thread in self._threads:
            thread.start()

    def notify_dispatchers(self, kind: DispatcherKind | None = None) -> None:
        """Wake the dispatchers of `kind`, or all of them. Call this after committing new trials."""
        for dispatcher in self._dispatchers:
            if kind in (None, dispatcher.kind):
                dispatcher.wake_event.set()

    def stop_dispatching(self) -> None:
        """Start no further job. Running jobs continue."""
        self._draining_event.set()
        self.notify_dispatchers()

    def close(self) -> None:
        """Give running jobs DRAIN_TIMEOUT_S to finish, and requeue the rest for the next start."""
        self.stop_dispatching()
        deadline = time.monotonic() + DRAIN_TIMEOUT_S
        for thread in self._threads:
            thread.join(deadline - time.monotonic())
        self._stopping_event.set()
        for executor in self._executors:
            executor.close()
        for thread in self._threads:
            thread.join()
        with suppress(*TRANSIENT_DATABASE_ERRORS), self._database.begin_write() as db:
            queue.requeue_running_trials(db)

    def _run_dispatcher(self, dispatcher: _Dispatcher) -> None:
        while True:
            dispatcher.wake_event.clear()
            if self._draining_event.is_set():
                return
            try:
                if claimed := self._claim_trials(dispatcher):
                    self._run_trials(dispatcher.executor, claimed)
                elif not dispatcher.wake_event.wait(IDLE_TIMEOUT_S / 2):
                    dispatcher.executor.reap_idle_workers()
            except Exception as error:
                dispatcher.claimed_seqs = ()
                self._orphan_event.set()
                if not isinstance(error, (*TRANSIENT_DATABASE_ERRORS, JobAbortedError)):
                    log.exception("scheduler failed")
                elif not self._draining_event.is_set():
                    log_outage(error)
                self._draining_event.wait(OUTAGE_RETRY_INTERVAL_S)

    def _claim_trials(self, dispatcher: _Dispatcher) -> Sequence[ClaimedTrialRow]:
        # A claim that a power failure undoes leaves its trials queued, as a restart would anyway.
        with self._database.begin_write(durable=False) as db:
            dispatcher.claimed_seqs = ()
            if self._orphan_event.is_set():
                self._orphan_event.clear()
                active_seqs = [seq for other in self._dispatchers for seq in other.claimed_seqs]
                queue.requeue_running_trials(db, excluded_seqs=active_seqs)
                self.notify_dispatchers()
            claimed = dispatcher.claim_trials(db)
            dispatcher.claimed_seqs = [trial.seq for trial in claimed]
        return claimed

    def _run_trials(self, executor: JobExecutor, claimed: Sequence[ClaimedTrialRow]) -> None:
        """Run the claimed trials as one job and store their results, or requeue them if the job fails."""
        seqs = [trial.seq for trial in claimed]
        # Only a real-time job produces live frames, and it holds exactly one trial.
        frame_buffer = LiveFrameBuffer(self.live_frames, self._change_notifier, claimed[0].id, seqs[0])

        def record_results(write_results: ResultWriter) -> None:
            def write_frames_and_results(db: Connection) -> Sequence[queue.EndedTrial]:
                # A cancelled trial gets no recording, so keep the frames that its viewers received.
                if frame_buffer.frame_count and queue.fetch_trials_with_status(db, seqs, Status.CANCELLED):
                    frame_buffer.store_frames(db)
                return write_results(db)

            self._result_store.record_trial_result(write_frames_and_results)

        def record_job_result(job_result: JobResult) -> None:
            results = {seq: vars(outcome) for seq, outcome in job_result.outcomes.items()}
            record_results(partial(queue.finish_trials, results=results, recordings=job_result.recordings))

        is_job_active = partial(self._is_any_running, seqs)
        try:
            job, omitted = self._result_store.retry_on_outage(
                partial(self._job_builder.build_job, claimed, executor, is_job_active)
            )
            if omitted:  # Stored first, so that a lost worker does not requeue them.
                record_job_result(JobResult(omitted))
            if job.trial_inputs:
                record_job_result(executor.run_job(job, frame_buffer.add_frame, is_job_active))
        except JobAbortedError:
            raise
        except Exception as error:
            if not self._stopping_event.is_set():
                cause = self._report_job_failure(error, claimed)
                record_results(partial(queue.retry_trials, seqs=seqs, cause=cause, max_attempts=MAX_ATTEMPTS))
                self.notify_dispatchers("batch")
        finally:
            frame_buffer.close()
            self._change_notifier.notify_watchers(
                [claimed[0].evaluation_id, *(trial.id for trial in claimed)]
            )

    def _is_any_running(self, seqs: Sequence[int]) -> bool:
        """Return False once all of `seqs` are cancelled. During an outage, assume that they are not."""
        with suppress(*TRANSIENT_DATABASE_ERRORS), self._database.begin_read() as db:
            return bool(queue.fetch_running_trials(db, seqs))
        return True

    def _report_job_failure(self, error: Exception, claimed: Sequence[ClaimedTrialRow]) -> str:
        """Log and count a job's failure, and return the cause to store with its trials."""
        fields = {"trial_ids": [trial.id for trial in claimed], "evaluation_id": claimed[0].evaluation_id}
        if not isinstance(error, WorkerLostError):
            log.error("job failed", exc_info=error, extra={"fields": fields})
            return f"The service failed with {type(error).__name__}."
        if self._is_any_running([trial.seq for trial in claimed]):
            self._metrics.workers_lost.inc()
            log_event(log, "worker lost", logging.WARNING, cause=str(error), **fields)
        return str(error)

    def _handle_outage(self, error: Exception) -> None:
        log_outage(error)
        # Another server may have used the database during the outage, and left trials running.
        self._orphan_event.set()
