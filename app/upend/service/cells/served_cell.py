"""The state machine that decides when a robot cell may move. Independent of the database.

A cell has no queue. It holds one reservation, for a single trial or an evaluation, and accepts it only while
enabled and idle. Anything that disables the cell ends that reservation, and the cell cannot be enabled again
until it has ended.
"""

import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Literal

from upend.common.logs import log_event
from upend.errors import ConflictError, UpendError
from upend.hardware.capture import Capture
from upend.hardware.config import CellConfig
from upend.hardware.faults import Fault
from upend.hardware.station import CANCELLED_FAULT, SHUTDOWN_FAULT, STOPPED_FAULT, Station
from upend.hardware.trial import RealTrial, RobotTrialResult, TrialStart
from upend.perception.measurement.result import PixelBox
from upend.perception.tracking.track import TRACKER_NAMES
from upend.schemas.cells import Cell, DeviceFault, Turn
from upend.service.cells.devices import LOCK_TIMEOUT_S, CellDevices
from upend.service.cells.request_timing import RequestTiming, get_server_time_s
from upend.skills.rollout import TrajectoryArrays
from upend.task.registry import load_tasks

log = logging.getLogger(__name__)

MAX_UNUSED_CAPTURES = 10_000
MAX_RECENT_KEYS = 1000


def list_robot_tasks() -> list[str]:
    """Return the names of the registered tasks that a robot cell can run."""
    return [name for name, task in load_tasks().items() if task.runs_on_robot]


@dataclass
class CellReservation:
    """The unfinished trials of a single trial request or an evaluation. False once none is left."""

    evaluation_id: str | None
    scheduled_trials: deque[Turn]
    """The trials that have not started."""
    running_trial: Turn | None = None

    def __bool__(self) -> bool:
        return bool(self.running_trial or self.scheduled_trials)


class ServedCell:
    """A robot cell, with its reservation.

    `get_status`, `send_heartbeat`, `stop_motion`, `cancel_work` and `confirm_ready` never block, so the event
    loop may call them.

    A request to enable or move is rejected if it was made before the last stop. A fault or the server's
    start counts as a stop.
    """

    def __init__(self, config_path: Path, cell_config: CellConfig) -> None:
        self.name = cell_config.name
        self.tasks = list_robot_tasks()
        self.devices = CellDevices(config_path, cell_config)
        self.closing_event = self.devices.closing_event
        self.executor = ThreadPoolExecutor(1, f"cell {self.name}")
        """Runs the cell's reservations."""
        self._state_changed = threading.Condition()
        """Guards the reservation. It is never held while waiting for anything else."""
        self._reservation = CellReservation(None, deque())
        self._is_parking = False
        self._was_enabled = False
        self._enabled_at_s = self._stopped_at_s = get_server_time_s()
        self._unused_captures: OrderedDict[str, float] = OrderedDict()
        """When each captured object that no trial has run on was requested, by object id."""
        self._recent_keys: deque[tuple[str, str]] = deque(maxlen=MAX_RECENT_KEYS)
        """The latest `(action, Idempotency-Key)` pairs."""

    @property
    def _station(self) -> Station:
        return self.devices.station

    @property
    def config(self) -> CellConfig:
        return self._station.config

    def get_status(self) -> Cell:
        self.devices.request_fault_refresh()
        with self._state_changed:
            fault = self._poll_fault()
            reservation = self._reservation
            next_trial = None
            if reservation.scheduled_trials and not (fault or reservation.running_trial):
                next_trial = reservation.scheduled_trials[0]
            return Cell(
                name=self.name,
                cell_kind=self.config.kind,
                state="disabled" if fault else self._get_activity(),
                enabled=not fault,
                reason=fault.reason if fault else None,
                detail=fault.detail if fault else None,
                device_faults=list(map(DeviceFault.model_validate, self.devices.faults)),
                evaluation_id=reservation.evaluation_id if reservation else None,
                running=reservation.running_trial,
                waiting_for=next_trial,
                tasks=self.tasks,
                trackers=list(TRACKER_NAMES),
                speed_limit_m_s=self.config.limits.speed_m_s,
                force_limit_n=self.config.limits.force_n,
                server_time_s=get_server_time_s(),
            )

    def send_heartbeat(self) -> None:
        self._station.send_heartbeat()
        self._poll_fault()

    def stop_motion(self, fault: Fault = STOPPED_FAULT) -> None:
        """Brake the arm and disable the cell."""
        self._stopped_at_s = get_server_time_s()
        self._station.stop(fault)
        with self._state_changed:
            self._poll_fault()
            self._state_changed.notify_all()

    def cancel_work(self, work_id: str) -> bool:
        """Cancel a trial or an evaluation, and return whether the cell was stopped for it.

        After a stop, the runner ends the work. A trial that has not started is only removed.
        """
        with self._state_changed:
            reservation = self._reservation
            running_id = reservation.running_trial and reservation.running_trial.trial_id
            if reservation and work_id in (reservation.evaluation_id, running_id):
                self.stop_motion(CANCELLED_FAULT)
                return True
            reservation.scheduled_trials = deque(
                trial for trial in reservation.scheduled_trials if trial.trial_id != work_id
            )
            self._state_changed.notify_all()
            return False

    def is_repeated_request(self, action: str, key: str | None) -> bool:
        """Record an `Idempotency-Key` and return whether it is a repeat. A rejection also consumes it."""
        if key is None:
            return False
        if (action, key) in self._recent_keys:
            return True
        self._recent_keys.append((action, key))
        return False

    def enable_motion(self, timing: RequestTiming) -> None:
        """Enable the cell once its last reservation has ended. A stop during this call disables it again."""
        with self._state_changed:
            is_settled = self._state_changed.wait_for(
                lambda: self._station.state.enabled or not (self._reservation or self._is_parking),
                LOCK_TIMEOUT_S,
            )
            fault = self._poll_fault()
            self._require_no_stop_since(timing)
            if not fault:
                return
        if not is_settled:
            raise self._make_busy_error()
        with self.devices.acquire_station():
            self._require_no_stop_since(timing)
            if not self._station.state.enabled:
                self._enabled_at_s = get_server_time_s()
                self.devices.enable_station()
                self._was_enabled = True
                log_event(log, "cell enabled", cell=self.name)
                if self._is_stopped_since(timing):
                    self.stop_motion()
                    self._require_no_stop_since(timing)

    def record_capture(self, object_id: str, timing: RequestTiming) -> None:
        """Date the first trial of `object_id` from its capture, with which that trial's request began."""
        with self._state_changed:
            self._unused_captures[object_id] = timing.requested_at_s
            if len(self._unused_captures) > MAX_UNUSED_CAPTURES:
                self._unused_captures.popitem(last=False)

    def add_reservation(self, reservation: CellReservation, timing: RequestTiming) -> None:
        """Reserve the cell. A single trial starts at once; evaluation trials wait for `confirm_ready`."""
        with self._state_changed:
            self._require_idle(timing)
            if not reservation.evaluation_id:
                self._consume_capture(reservation.scheduled_trials[0].object_id, timing)
                reservation.running_trial = reservation.scheduled_trials.popleft()
            self._reservation = reservation

    def confirm_ready(self, trial_id: str | None, timing: RequestTiming) -> None:
        """Start the evaluation's next trial. `trial_id`, if given, must name that trial."""
        with self._state_changed:
            self._require_enabled()
            self._require_no_stop_since(timing)
            reservation = self._reservation
            if reservation.running_trial or not reservation.scheduled_trials:
                remedy = "An evaluation asks for each object in `waiting_for`; a single trial needs no ready."
                raise ConflictError("not_waiting", f"The cell {self.name} is waiting for no object. {remedy}")
            expected = reservation.scheduled_trials[0]
            if trial_id not in (None, expected.trial_id):
                raise ConflictError(
                    "not_waiting",
                    f"The cell {self.name} is now waiting for {expected.object_name!r}, "
                    f"for {expected.trial_id}.",
                )
            reservation.running_trial = reservation.scheduled_trials.popleft()
            self._unused_captures.pop(reservation.running_trial.object_id, None)
            self._state_changed.notify_all()

    def wait_for_next_trial(self, reservation: CellReservation) -> Turn | None:
        """Block until a trial may start and return it, or None once disabled or out of trials."""
        with self._state_changed:
            self._state_changed.wait_for(
                lambda: reservation.running_trial or not reservation or self._station.state.fault
            )
            return None if self._station.state.fault else reservation.running_trial

    def run_trial(
        self,
        trial: RealTrial,
        on_frame: Callable[[TrajectoryArrays], None],
        on_start: Callable[[TrialStart], None],
    ) -> RobotTrialResult:
        try:
            with self.devices.acquire_station() as station:
                return station.run(trial, on_frame, on_start)
        except UpendError:
            if fault := self._station.state.fault:
                return RobotTrialResult(None, fault, touched=False)
            raise

    def finish_trial(self, reservation: CellReservation, finished_trial: Turn | None) -> Fault | None:
        """Release the cell for the next trial. If disabled, end the reservation and return the fault."""
        with self._state_changed:
            fault = self._poll_fault() if reservation else None
            if fault or reservation.running_trial is finished_trial:
                reservation.running_trial = None
            if fault:
                reservation.scheduled_trials.clear()
            self._state_changed.notify_all()
            return fault

    def park_arm(self, timing: RequestTiming) -> None:
        with self._state_changed:
            self._require_idle(timing)
            self._is_parking = True
        try:
            with self.devices.acquire_station() as station:
                station.park()
        finally:
            with self._state_changed:
                self._is_parking = False
                self._poll_fault()
                self._state_changed.notify_all()

    def capture_object(self, roi: PixelBox | None) -> Capture:
        if self._reservation.running_trial or self._is_parking:
            raise self._make_busy_error()
        with self.devices.acquire_station() as station:
            return station.capture(roi)

    def begin_shutdown(self) -> None:
        """Brake the arm, and reject all further requests to enable or move."""
        self.closing_event.set()
        self.stop_motion(SHUTDOWN_FAULT)

    def close(self) -> None:
        self.begin_shutdown()
        self.executor.shutdown()
        self.devices.close()

    def _get_activity(self) -> Literal["running", "waiting", "parking", "idle"]:
        if self._reservation.running_trial:
            return "running"
        if self._reservation.scheduled_trials:
            return "waiting"
        return "parking" if self._is_parking else "idle"

    def _poll_fault(self) -> Fault | None:
        """Return why the cell is disabled. A new fault is timestamped here, before any client can see it."""
        with self._state_changed:
            # Read first, because `enable_motion` sets it after the station's state has changed.
            was_enabled = self._was_enabled
            if (fault := self._station.state.fault) and was_enabled:
                self._was_enabled = False
                self._stopped_at_s = get_server_time_s()
                log_event(log, "cell disabled", logging.WARNING, cell=self.name, **vars(fault))
                self._state_changed.notify_all()
            return fault

    def _is_stopped_since(self, timing: RequestTiming) -> bool:
        return timing.requested_at_s < self._stopped_at_s or self.closing_event.is_set()

    def _require_no_stop_since(self, timing: RequestTiming) -> None:
        if self._is_stopped_since(timing):
            raise ConflictError(
                "stopped",
                f"The cell {self.name} was stopped after this request was made. "
                "When it is safe to move, make a new request.",
            )

    def _consume_capture(self, object_id: str, timing: RequestTiming) -> None:
        """Reject the first trial of an object whose capture was requested before the last stop."""
        is_stale = self._unused_captures.get(object_id, inf) < self._stopped_at_s
        # Without a declared time the next attempt could be a retry, so it must be rejected too.
        if timing.is_declared or not is_stale:
            self._unused_captures.pop(object_id, None)
        if is_stale:
            raise ConflictError(
                "stopped",
                f"The cell {self.name} was stopped after the capture of {object_id} was requested. "
                "When it is safe to move, capture the object again.",
            )

    def _make_busy_error(self) -> ConflictError:
        reservation = self._reservation
        running_id = reservation.running_trial and reservation.running_trial.trial_id
        work_id = reservation and (reservation.evaluation_id or running_id)
        detail = f"The cell {self.name} is busy{f' with {work_id}' if work_id else ''}, and has no queue."
        return ConflictError("cell_busy", f"{detail} Wait for it, or stop it.")

    def _require_enabled(self) -> None:
        if fault := self._poll_fault():
            remedy = f"When it is safe to move, POST /v1/cells/{self.name}/enable."
            detail = f"The cell {self.name} is disabled. {fault.detail} {remedy}"
            raise ConflictError("cell_disabled", detail, {"reason": fault.reason})

    def _require_idle(self, timing: RequestTiming) -> None:
        self._require_enabled()
        self._require_no_stop_since(timing)
        if timing.arrived_at_s < self._enabled_at_s:
            detail = f"The cell {self.name} was disabled while this request waited. Send it again."
            raise ConflictError("cell_disabled", detail)
        if self._reservation or self._is_parking:
            raise self._make_busy_error()
