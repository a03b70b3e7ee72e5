"""The arm's control loop. Each cycle receives messages, checks the limits and sends one target."""

import select
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from upend.hardware.clock import Clock
from upend.hardware.config import CellConfig
from upend.hardware.control.arm_io import ArmIo
from upend.hardware.control.executor import MotionExecutor
from upend.hardware.control.limiter import ZERO_VELOCITY, MotionLimiter, check_start_configuration
from upend.hardware.control.messages import ENABLE, HEARTBEAT, ArmStatus, EnableResponse, MotionRequest
from upend.hardware.drivers.devices import DeviceError
from upend.hardware.faults import Fault, FaultCode
from upend.perception.tracking.track import MAX_OCCLUSION_S

HEARTBEAT_TIMEOUT_S = 0.5
POSE_TIMEOUT_S = MAX_OCCLUSION_S + 0.08
"""The longest bridged occlusion, one frame on each side of it, and the time to track one frame."""
STALL_TIMEOUT_S = 0.25
CONTACT_FORCE_N = 3.0
NOT_ENABLED_FAULT = Fault(FaultCode.NOT_ENABLED, "The cell has not been enabled since it was connected.")
_SERVER_DEAD_FAULT = Fault(FaultCode.SERVER_DEAD, "The server process exited.")
_POLICY_PROCESS_DEAD_FAULT = Fault(FaultCode.PILOT_DEAD, "The policy process exited.")
_SETTLE_DURATION_S = 0.15
_HANDSHAKE_DURATION_S = 0.1
_PAUSE_POLL_PERIOD_S = 0.05


class ControlLoop:
    """The arm is enabled while there is an executor, then brakes along that executor's limiter.

    On a physical cell's clock, the loop never blocks on the server or the policy process.
    """

    def __init__(
        self,
        config: CellConfig,
        clock: Clock,
        commands: Connection,
        events: Connection,
        policy_channel: Connection,
    ) -> None:
        self._config = config
        self._clock = clock
        self._commands = commands
        self._events = events
        self._policy_channel = policy_channel
        self._open_channels = [commands, policy_channel]
        self._arm_io = ArmIo(config, clock)
        self._executor: MotionExecutor | None = None
        self._braking_limiter: MotionLimiter | None = None
        self._last_fault = NOT_ENABLED_FAULT
        self._pending_request: MotionRequest | None = None
        self._cycle_count = 0
        self._settled_duration_s = 0.0
        self._final_peak_force_n = 0.0
        # These are on the cell's clock.
        self._heartbeat_time = self._pose_time = self._status_time = self._cycle_time = self._get_time()
        self.exit_fault: Fault | None = None
        """Setting it makes `run_cycles` brake and return."""
        with suppress(DeviceError):  # Enabling retries the connection and reports the error.
            self._arm_io.connect_devices()

    def run_cycles(self) -> None:
        try:
            while not self.exit_fault or self._executor or self._braking_limiter:
                self._receive_messages(0)
                while self._should_pause():
                    self._receive_messages(_PAUSE_POLL_PERIOD_S)
                self._run_cycle()
        finally:
            # An exception must also end in a braking ramp, not in a sudden stop.
            self._disable_arm(Fault(FaultCode.ERROR, "The arm's process failed. See its log for the cause."))
            self._finish_braking()
            self._arm_io.close()

    def _get_time(self) -> float:
        return self._clock.get_time(self._cycle_count * self._config.arm.cycle_s)

    def _should_pause(self) -> bool:
        if self.exit_fault or self._braking_limiter:
            return False
        return self._clock.should_pause(
            is_enabled=self._executor is not None,
            is_compliant=self._executor is not None and self._executor.is_compliant,
            is_heartbeat_overdue=self._get_time() - self._heartbeat_time > HEARTBEAT_TIMEOUT_S,
            has_request=self._pending_request is not None,
        )

    def _receive_messages(self, timeout_s: float) -> None:
        """Handle every queued message, waiting at most `timeout_s` for the first."""
        while readable := select.select(self._open_channels, [], [], timeout_s)[0]:
            channel = readable[0]
            timeout_s = 0
            try:
                message = channel.recv()
            except EOFError, OSError:
                self._open_channels.remove(channel)
                fault = _SERVER_DEAD_FAULT if channel is self._commands else _POLICY_PROCESS_DEAD_FAULT
                self.exit_fault = self.exit_fault or fault
                continue
            if message == HEARTBEAT:
                self._record_heartbeat()
            elif message == ENABLE:
                _send_message(self._events, EnableResponse(None if self._executor else self._enable_arm()))
            elif isinstance(message, Fault):
                self._disable_arm(message)
            else:
                self._accept_request(message)

    def _record_heartbeat(self) -> None:
        self._heartbeat_time = self._get_time()
        self._clock.record_heartbeat()

    def _accept_request(self, request: MotionRequest) -> None:
        self._pending_request = request
        self._pose_time = request.last_pose_time
        command = request.command
        if isinstance(command, Fault):
            self._disable_arm(command)
        elif command and self._executor and (fault := self._executor.begin_command(command)):
            self._disable_arm(fault)

    def _run_cycle(self) -> None:
        if self._executor and (fault := self.exit_fault or self._find_fault(self._executor)):
            self._disable_arm(fault)
        self._cycle_time = self._get_time()
        if self._executor:
            self._executor.advance_cycle()
            self._arm_io.run_cycle(self._executor.limiter.position)
        elif self._braking_limiter:
            self._run_braking_cycle(self._braking_limiter)
        elif self._arm_io.arm:
            self._arm_io.run_cycle(None)
        else:
            time.sleep(self._config.arm.cycle_s)
        self._cycle_count += 1
        if self._pending_request and not self._braking_limiter:
            is_done = not self._executor or self._executor.is_done
            if is_done or self._get_time() - self._status_time >= self._pending_request.max_wait_s:
                self._send_status(is_done)

    def _find_fault(self, executor: MotionExecutor) -> Fault | None:
        now = self._get_time()
        if fault := self._arm_io.fault or executor.check_force_limits():
            return fault
        if (stall_s := now - self._cycle_time) > self._clock.extend_timeout(STALL_TIMEOUT_S, wait_count=2):
            return Fault(FaultCode.ARM_STALLED, f"The arm's process stalled for {stall_s:.2f} s.")
        if now - self._heartbeat_time > HEARTBEAT_TIMEOUT_S:
            return Fault(
                FaultCode.SERVER_FROZEN, f"The server sent no heartbeat for {HEARTBEAT_TIMEOUT_S} s."
            )
        if executor.is_compliant and now - self._pose_time > POSE_TIMEOUT_S:
            return Fault(FaultCode.LOST_POSE, f"The object was not seen for more than {MAX_OCCLUSION_S} s.")
        return None

    def _run_braking_cycle(self, limiter: MotionLimiter) -> None:
        limiter.advance_cycle(ZERO_VELOCITY)
        self._arm_io.run_cycle(limiter.position)
        if limiter.is_at_rest:
            self._settled_duration_s += self._config.arm.cycle_s
        if self._settled_duration_s >= _SETTLE_DURATION_S:
            self._braking_limiter = None
            self._arm_io.is_in_contact = self._arm_io.force_n > CONTACT_FORCE_N
            self._release_arm()

    def _finish_braking(self) -> None:
        while self._braking_limiter:
            self._run_cycle()

    def _disable_arm(self, fault: Fault) -> None:
        """Start braking. An arm that is already disabled keeps its first fault."""
        if executor := self._executor:
            self._executor = None
            self._braking_limiter = executor.limiter
            self._settled_duration_s = 0.0
            self._last_fault = fault
            self._final_peak_force_n = max(executor.peak_force_n, self._arm_io.force_n)
            self._arm_io.end_zeroing(should_apply=False)
            _send_message(self._events, fault)

    def _enable_arm(self) -> Fault | None:
        self._finish_braking()
        try:
            self._arm_io.connect_devices()
            assert self._arm_io.arm
            self._arm_io.arm.engage()
            start_configuration = self._read_start_configuration()
        except DeviceError as error:
            self._release_arm()
            self._last_fault = Fault.from_error(error)
            return self._last_fault
        self._executor = MotionExecutor(self._config, self._arm_io, start_configuration)
        self._record_heartbeat()
        self._cycle_time = self._heartbeat_time
        return None

    def _read_start_configuration(self) -> list[float]:
        """Return the arm's first target, which is its measured configuration, and zero an unloaded sensor."""
        arm_io = self._arm_io
        for should_zero in (False, not arm_io.is_in_contact):
            if should_zero:
                arm_io.begin_zeroing()
            # A silent arm may have recovered, so it gets the full timeout again.
            arm_io.feedback_age_s = 0.0
            for _ in range(round(_HANDSHAKE_DURATION_S / self._config.arm.cycle_s)):
                arm_io.run_cycle(None)
            arm_io.end_zeroing(should_apply=not arm_io.fault)
        configuration = arm_io.configuration or []
        if fault := arm_io.fault or check_start_configuration(self._config.limits, configuration):
            raise DeviceError(fault.reason, fault.detail)
        return configuration

    def _release_arm(self) -> None:
        if self._arm_io.arm:
            with suppress(DeviceError):
                self._arm_io.arm.release()

    def _send_status(self, is_done: bool) -> None:
        arm_io = self._arm_io
        executor = self._executor
        self._pending_request = None
        self._status_time = self._get_time()
        self._clock.record_status()
        status = ArmStatus(
            time=self._status_time,
            is_done=is_done,
            fault=None if executor else self._last_fault,
            configuration=arm_io.configuration,
            force=arm_io.tip_wrench[:3],
            peak_force_n=max(executor.peak_force_n, arm_io.force_n) if executor else self._final_peak_force_n,
            is_in_contact=arm_io.is_in_contact,
            device_fault=arm_io.fault,
        )
        _send_message(self._policy_channel, status)


def _send_message(channel: Connection, message: object) -> None:
    """Send without blocking: a request gets one small reply and ENABLE two, so the pipe cannot fill."""
    with suppress(OSError):  # The next read detects that the peer has exited.
        channel.send(message)
