"""Runs the trials of a cell's reservation one at a time, and stores their results."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import cast

from sqlalchemy import Connection

from upend.common.enums import Status
from upend.errors import UpendError
from upend.hardware.faults import Fault, FaultCode
from upend.hardware.policy_process.facing_side import ObjectTwin, TwinSide
from upend.hardware.trial import RealTrial
from upend.perception.tracking.track import TrackerName
from upend.schemas.cells import Turn
from upend.service.cells.outcomes import classify_robot_result, make_unfinished_outcome
from upend.service.cells.recorder import TrajectoryRecorder
from upend.service.cells.request_timing import RequestTiming
from upend.service.cells.served_cell import CellReservation, ServedCell
from upend.service.context import Service
from upend.service.execution.jobs import TrialOutcome
from upend.service.execution.live_frames import LiveFrameBuffer
from upend.service.execution.results import ResultStore, log_outage
from upend.service.objects.features import get_object_features, get_oriented_objects, upgrade_object
from upend.service.objects.sides import describe_side
from upend.service.process_pool import JobAbortedError
from upend.store import objects, queue, trials
from upend.store.database import TRANSIENT_DATABASE_ERRORS, describe_database_error
from upend.store.rows import TrialRow
from upend.task.limits import NOMINAL_FORCE_N

log = logging.getLogger(__name__)


@contextmanager
def reserve_cell(
    service: Service, cell_name: str, timing: RequestTiming
) -> Iterator[Callable[[Connection, str], None]]:
    """Yield a function that reserves the cell for a trial or an evaluation, given its id.

    Enter this context around the transaction that inserts the work, and call the function inside it. A
    rejection by the cell then rolls the transaction back, and the robot moves only after the commit. A
    repeated `Idempotency-Key` inserts nothing, so it reserves nothing. Nor does the simulator's name.
    """
    cell = service.cells.by_name.get(cell_name)
    runners: list[_ReservationRunner] = []

    def reserve_for_work(db: Connection, work_id: str) -> None:
        if cell:
            rows = trials.fetch_work_trials(db, work_id)
            scheduled_trials = deque(
                Turn(**row._asdict(), number=number, total=len(rows)) for number, row in enumerate(rows, 1)
            )
            reservation = CellReservation(rows[0].evaluation_id, scheduled_trials)
            cell.add_reservation(reservation, timing)
            runners.append(_ReservationRunner(service, cell, reservation, work_id))

    try:
        yield reserve_for_work
    except BaseException as error:
        for runner in runners:
            runner.cell.stop_motion(_report_service_fault(error))
        raise
    finally:
        for runner in runners:
            runner.cell.executor.submit(runner.run_trials)


def _report_service_fault(error: BaseException) -> Fault:
    """Return the fault with which `error` disables a cell. Log it unless it is a database outage."""
    if isinstance(error, TRANSIENT_DATABASE_ERRORS):
        return Fault("database_unavailable", f"The database failed: {describe_database_error(error)}.")
    log.error("cell failed", exc_info=error)
    return Fault(FaultCode.ERROR, f"The service failed with {type(error).__name__}. Its log has the cause.")


class _ReservationRunner:
    def __init__(
        self, service: Service, cell: ServedCell, reservation: CellReservation, work_id: str
    ) -> None:
        self.cell = cell
        self._service = service
        self._reservation = reservation
        self._work_id = work_id
        self._result_store = ResultStore(
            service.database, service.metrics, cell.closing_event, partial(log_outage, cell_name=cell.name)
        )

    def run_trials(self) -> None:
        while self._reservation:
            try:
                self._run_trial(self.cell.wait_for_next_trial(self._reservation))
            except Exception as error:
                fault = _report_service_fault(error)
                self.cell.stop_motion(fault)
                self.cell.finish_trial(self._reservation, None)
                with suppress(Exception):  # The cause is logged, and the next start interrupts what is left.
                    self._record_result(fault)

    def _run_trial(self, scheduled_trial: Turn | None) -> None:
        """Run one trial and store its result. With None, only end the reservation if the cell is disabled."""
        service = self._service
        # Attempted once: an arm that waited for the database would start when nobody expects it to.
        trial = self._mark_running(scheduled_trial.trial_id) if scheduled_trial else None
        if trial is None:
            if fault := self.cell.finish_trial(self._reservation, scheduled_trial):
                self._record_result(fault)
            return
        frame_buffer = LiveFrameBuffer(
            service.scheduler.live_frames, service.change_notifier, trial.id, trial.seq
        )
        try:
            recorder = TrajectoryRecorder(service.database, frame_buffer, trial.seq)
            outcome = self._execute_trial(trial, recorder)
            # Before the commit, so that a client that sees the result finds the cell free for the next trial.
            fault = self.cell.finish_trial(self._reservation, scheduled_trial)
            # Any other status results from `fault`, which ends the trial with the rest of its reservation.
            results = {trial.seq: vars(outcome)} if outcome.status in (Status.FINISHED, Status.ERROR) else {}
            self._record_result(fault, results, recorder)
        finally:
            frame_buffer.close()

    def _mark_running(self, trial_id: str) -> TrialRow | None:
        """Return the trial, or None if it has ended since it was scheduled."""
        with self._service.database.begin_write() as db:
            trial = trials.fetch_trial(db, trial_id)
            return trial if queue.start_robot_trial(db, trial) else None

    def _execute_trial(self, trial: TrialRow, recorder: TrajectoryRecorder) -> TrialOutcome:
        try:
            result = self.cell.run_trial(
                self._build_real_trial(trial), recorder.frame_buffer.add_frame, recorder.record_start
            )
        except UpendError as error:
            return TrialOutcome(Status.ERROR, f"{error.code}: {error.detail}")
        finally:
            recorder.stop_writer()
        return classify_robot_result(result)

    def _build_real_trial(self, trial: TrialRow) -> RealTrial:
        service = self._service
        with service.database.begin_read() as db:
            object_record = objects.fetch_object(db, trial.object_id, trial.bundle, trial.object_revision)
        service.policy_registry.require_policy(trial.bundle, trial.policy, trial.policy_version)
        database, bundle, upload_pool = service.database, service.bundle, service.upload_pool
        object_record = upgrade_object(database, bundle, object_record, upload_pool)
        solid = objects.to_solid(object_record)
        oriented_objects = get_oriented_objects(database, bundle, object_record, upload_pool)
        sides = tuple(
            TwinSide(side, oriented_objects[index][1], describe_side(solid, index, side).description)
            for index, side in enumerate(object_record.sides)
        )
        return RealTrial(
            service.policy_registry.make_policy_loader(trial.policy, trial.transitions),
            get_object_features(database, bundle, object_record, upload_pool),
            task=trial.task,
            tracker=cast(TrackerName, trial.tracker),
            twin=ObjectTwin(solid, sides),
            side=trial.requested_side if isinstance(trial.requested_side, int) else None,
            force_limit_n=NOMINAL_FORCE_N if object_record.suite else None,
        )

    def _record_result(
        self,
        fault: Fault | None,
        results: dict[int, dict[str, object]] | None = None,
        recorder: TrajectoryRecorder | None = None,
    ) -> None:
        """Store a trial's frames and result in one transaction. With `fault`, also end the other trials."""
        remainder = make_unfinished_outcome(fault) if fault else None
        stopped_count = 0

        def write_results(db: Connection) -> Sequence[queue.EndedTrial]:
            nonlocal stopped_count
            if recorder:
                recorder.store_remaining_frames(db)
            ended_trials = queue.finish_trials(db, results, {}) if results else []
            if remainder:
                stopped_count = queue.stop_remaining_trials(
                    db, self._work_id, remainder.status, remainder.error
                )
            return ended_trials

        try:
            self._result_store.record_trial_result(write_results)
        except JobAbortedError:
            return  # The server is stopping, and its next start interrupts these trials.
        if remainder:
            self._service.metrics.record_stopped_trials(
                remainder.status, stopped_count, cell=self.cell.name, cause=remainder.error
            )
        self._service.change_notifier.notify_watchers()
