"""The interface to a connected robot cell."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from upend.errors import ConflictError, UpendError
from upend.hardware.capture import Capture, capture_jpeg, capture_object, check_gripper, probe_devices
from upend.hardware.config import CellConfig
from upend.hardware.control.client import ARM_STALLED_FAULT
from upend.hardware.control.loop import NOT_ENABLED_FAULT
from upend.hardware.control.messages import ENABLE, HEARTBEAT, EnableResponse
from upend.hardware.drivers.connect import acquire_arm_lock
from upend.hardware.faults import Fault, FaultCode
from upend.hardware.policy_process.__main__ import (
    MESSAGE_ARM_FAILED,
    MESSAGE_FRAME,
    MESSAGE_PICTURE,
    RobotJob,
)
from upend.hardware.processes import CellProcesses
from upend.hardware.trial import RealTrial, RobotTrialResult, TrialStart, park_robot, run_robot_trial
from upend.perception.measurement.result import PixelBox
from upend.skills.rollout import TrajectoryArrays

HEARTBEAT_PERIOD_S = 0.05
STOPPED_FAULT = Fault(FaultCode.STOPPED, "The cell was told to stop.")
CANCELLED_FAULT = Fault(FaultCode.CANCELLED, "The trial was cancelled.")
SHUTDOWN_FAULT = Fault(FaultCode.INTERRUPTED, "The server was shut down.")
_POLICY_PROCESS_LOST_FAULT = Fault(
    FaultCode.PILOT_DEAD, "The process that runs the tracker and the policy has hung or exited."
)
_START_TIMEOUT_S = 120.0
_ENABLE_TIMEOUT_S = 20.0
_JOB_TIMEOUT_S = 30.0
_JOB_POLL_PERIOD_S = 1.0
_MOTION_TIMEOUT_WEIGHT = 0.05
"""The fraction of elapsed time that counts toward the job timeout during a motion, which may be long."""
# These keep a stop message within one atomic pipe write.
_MAX_REASON_LENGTH = 40
_MAX_DETAIL_LENGTH = 500


@dataclass(frozen=True)
class StationState:
    fault: Fault | None
    """Why the cell is disabled. None while it is enabled."""
    busy: bool
    """Whether a trial or another motion is under way."""

    @property
    def enabled(self) -> bool:
        return self.fault is None


class Station:
    """Owns a cell's two processes, so that no tracker or control loop shares the caller's interpreter.

    It starts disabled, and moves nothing until `enable`. Any fault brakes the arm and disables it again.
    While it is enabled, call `send_heartbeat` every HEARTBEAT_PERIOD_S from the code that handles stop
    requests, such as the server's event loop. A gap of HEARTBEAT_TIMEOUT_S is a fault.

    Every method is thread-safe. `send_heartbeat`, `stop` and `state` never block; the others may.
    A rejected operation raises an UpendError, with the code `cell_disabled` or `cell_busy` among others.
    A device that is off causes no error until it is needed.
    """

    def __init__(self, config: CellConfig) -> None:
        self.config = config
        self._clock = config.create_clock()
        self._arm_lock = acquire_arm_lock(config)
        self._operation_lock = threading.Lock()
        self._job_lock = threading.Lock()
        self._event_lock = threading.Lock()
        self._fault: Fault | None = NOT_ENABLED_FAULT
        self.last_picture: bytes | None = None
        self._is_busy = self._needs_restart = False
        self._stop_count = 0
        self.processes = CellProcesses(config)
        self._wait_for_enable_response(_START_TIMEOUT_S)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def state(self) -> StationState:
        if self._event_lock.acquire(blocking=False):
            try:
                while self.processes.events.poll():
                    if isinstance(event := self.processes.events.recv(), Fault):
                        self._fault = event
            except EOFError, OSError:
                self._fault = self._fault or ARM_STALLED_FAULT
            finally:
                self._event_lock.release()
        return StationState(self._fault, self._is_busy)

    def send_heartbeat(self) -> None:
        """Report that the caller is alive and able to call `stop`."""
        self.processes.send_message(HEARTBEAT)

    def stop(self, fault: Fault = STOPPED_FAULT) -> None:
        """Brake and disable. A trial under way ends with this fault's reason."""
        self._stop_count += 1
        self.processes.send_message(
            Fault(fault.reason[:_MAX_REASON_LENGTH], fault.detail[:_MAX_DETAIL_LENGTH])
        )
        self._fault = self._fault or fault

    def enable(self) -> None:
        """Check the arm, force sensor and gripper, and allow motion. It moves nothing itself."""
        with self._reserve_cell():
            initial_stop_count = self._stop_count
            self._restart_failed_processes()
            if gripper_fault := self._check_gripper():
                self.processes.send_message(gripper_fault)
                self._fault = gripper_fault
            else:
                with self._event_lock:
                    self.processes.send_message(ENABLE)
                    self._fault = self._wait_for_enable_response(
                        self._clock.extend_timeout(_ENABLE_TIMEOUT_S, wait_count=4)
                    )
            # A stop may have gone to a process that was being replaced.
            if self._stop_count != initial_stop_count:
                self.stop()
        if fault := self._fault:
            raise ConflictError(fault.reason, fault.detail)

    def picture(self) -> bytes:
        """Return the camera's view as a JPEG. During a trial, this is the tracker's latest frame."""
        if not (self._is_busy and self.last_picture):
            try:
                self.last_picture = self._execute_job(capture_jpeg)
            except UpendError:
                self.last_picture = None  # A failed camera must not appear to work.
                raise
        return self.last_picture

    def probe_devices(self) -> list[Fault]:
        """Return the faults of the devices. It needs no `enable`, and moves nothing."""
        try:
            with self._reserve_cell():
                return self._execute_job(probe_devices)
        except UpendError as error:
            return [Fault.from_error(error)]

    def capture(self, roi: PixelBox | None = None) -> Capture:
        """Read one frame and measure the object in it. It needs no `enable`."""
        with self._reserve_cell():
            return self._execute_job(partial(capture_object, roi=roi))

    def run(
        self,
        trial: RealTrial,
        on_frame: Callable[[TrajectoryArrays], None] = lambda _: None,
        on_start: Callable[[TrialStart], None] = lambda _: None,
    ) -> RobotTrialResult:
        """Run one trial from the arm's current pose, and return home. `retrieve` also places the object.

        The callbacks run on the caller's thread. If one raises, the arm is stopped and the error propagates.
        """

        def dispatch_message(message: TrialStart | TrajectoryArrays) -> None:
            if isinstance(message, TrialStart):
                on_start(message)
            else:
                on_frame(message)

        try:
            return self.run_job(partial(run_robot_trial, trial=trial), dispatch_message)
        except ConflictError as error:
            if error.code != _POLICY_PROCESS_LOST_FAULT.reason:
                raise
            return RobotTrialResult(None, self.state.fault, touched=True)

    def park(self) -> None:
        """Put down any held object and move home, out of the camera's view. Use it after a fault."""
        self.run_job(park_robot)

    def run_job(self, job: RobotJob, on_frame: Callable[[TrajectoryArrays], None] | None = None) -> Any:
        """Run `job(robot)` in the policy process. `job` must be picklable, and may move the arm."""
        with self._reserve_cell():
            if fault := self.state.fault:
                raise ConflictError("cell_disabled", f"{fault.detail} Enable the cell first.")
            self._is_busy = True
            try:
                return self._execute_job(job, on_frame, moves_arm=True)
            finally:
                self._is_busy = False

    def close(self) -> None:
        self.stop(SHUTDOWN_FAULT)
        with self._job_lock:
            self.processes.stop_processes()
        self._arm_lock.release()

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Send heartbeats from a thread, for a script that has no event loop."""
        stop_event = threading.Event()

        def send_heartbeats() -> None:
            while not stop_event.wait(HEARTBEAT_PERIOD_S):
                self.send_heartbeat()

        threading.Thread(target=send_heartbeats, daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()

    @contextmanager
    def _reserve_cell(self) -> Iterator[None]:
        """Exclude other operations. `enable` is one, so a stopped trial ends before any new motion."""
        if not self._operation_lock.acquire(blocking=False):
            raise ConflictError(
                "cell_busy", f"The cell {self.config.name} is busy. Wait for its current operation to end."
            )
        try:
            yield
        finally:
            self._operation_lock.release()

    def _check_gripper(self) -> Fault | None:
        try:
            return self._execute_job(check_gripper)
        except UpendError as error:
            return Fault.from_error(error)

    def _restart_failed_processes(self) -> None:
        with self._job_lock, self._event_lock:
            if self._needs_restart or not self.processes.is_alive:
                self.processes.stop_processes()
                self.processes = CellProcesses(self.config)
                self._needs_restart = False
                self._wait_for_enable_response(_START_TIMEOUT_S)

    def _wait_for_enable_response(self, timeout_s: float) -> Fault | None:
        with suppress(EOFError, OSError):
            while self.processes.events.poll(timeout_s):
                if isinstance(event := self.processes.events.recv(), EnableResponse):
                    return event.fault
        self._needs_restart = True
        self.processes.send_message(ARM_STALLED_FAULT)
        return ARM_STALLED_FAULT

    def _execute_job(
        self,
        job: RobotJob,
        on_frame: Callable[[TrajectoryArrays], None] | None = None,
        moves_arm: bool = False,
    ) -> Any:
        if not moves_arm and self.state.fault:
            self._restart_failed_processes()
        with self._job_lock:
            message_type, payload = MESSAGE_PICTURE, None
            callback_error = None
            try:
                with suppress(OSError):  # The next read detects that the process has exited.
                    self.processes.jobs.send((job, moves_arm, on_frame is not None))
                while message_type in (MESSAGE_PICTURE, MESSAGE_FRAME):
                    message_type, payload = self._receive_job_message()
                    if message_type == MESSAGE_PICTURE:
                        self.last_picture = payload
                    elif message_type == MESSAGE_FRAME and on_frame and not callback_error:
                        try:
                            on_frame(payload)
                        except Exception as error:
                            callback_error = error
                            self.stop(CANCELLED_FAULT)
            except BaseException:
                # The policy process may still be running the job, so the next one gets new processes.
                self._needs_restart = True
                self.stop(CANCELLED_FAULT)
                raise
        if message_type == MESSAGE_ARM_FAILED:
            self._needs_restart = True
            self.stop(ARM_STALLED_FAULT)
        if callback_error:
            raise callback_error
        if isinstance(payload, UpendError):
            raise payload
        return payload

    def _receive_job_message(self) -> tuple[int, Any]:
        jobs = self.processes.jobs
        elapsed_s = 0.0
        with suppress(EOFError, OSError):
            while elapsed_s < self._clock.extend_timeout(_JOB_TIMEOUT_S, wait_count=2):
                if jobs.poll(_JOB_POLL_PERIOD_S):
                    return jobs.recv()
                is_moving = self._is_busy and self.state.enabled
                elapsed_s += _JOB_POLL_PERIOD_S * (_MOTION_TIMEOUT_WEIGHT if is_moving else 1)
        self.stop(_POLICY_PROCESS_LOST_FAULT)
        raise ConflictError(_POLICY_PROCESS_LOST_FAULT.reason, _POLICY_PROCESS_LOST_FAULT.detail)
