"""The execution of an enabled arm's current command, and the force limits."""

from math import dist, hypot, isfinite

import numpy as np

from upend.hardware.config import CellConfig
from upend.hardware.control.admittance import AdmittanceController
from upend.hardware.control.arm_io import ArmIo
from upend.hardware.control.limiter import ZERO_VELOCITY, MotionLimiter
from upend.hardware.control.messages import HoldCommand, MotionCommand, MoveCommand, StepCommand
from upend.hardware.faults import Fault, FaultCode
from upend.task import compliance

_ARRIVAL_TOLERANCE = 1e-4
"""Metres and radians."""
_TOUCHDOWN_FRACTION = 0.5
"""The fraction of the speed limit and of the collision force that a move until contact uses."""
_CONTACT_FILTER_TIME_S = 0.015
"""The time constant of contact detection, since a held object may rattle."""
_RETREAT_FORCE_MARGIN_N = 5.0


class MotionExecutor:
    def __init__(self, config: CellConfig, arm_io: ArmIo, start: list[float]) -> None:
        self._config = config
        self._arm_io = arm_io
        self.limiter = MotionLimiter(config.limits, config.arm.cycle_s, start)
        self._admittance: AdmittanceController | None = None
        self._command: MotionCommand = HoldCommand(0.0)
        self._elapsed_s = 0.0
        self._has_arrived = False
        self._filter_gain = config.arm.cycle_s / _CONTACT_FILTER_TIME_S
        self._filtered_force = self._baseline_force = arm_io.tip_wrench[:3]
        self._retreat_force_limit_n = arm_io.force_n + _RETREAT_FORCE_MARGIN_N
        """Exceeds the trip force only while an arm that stopped in contact retreats."""
        self.is_done = True
        self.peak_force_n = 0.0

    @property
    def is_compliant(self) -> bool:
        return self._admittance is not None

    def begin_command(self, command: MotionCommand) -> Fault | None:
        if not all(map(isfinite, getattr(command, "action", getattr(command, "goal", ())))):
            return Fault(FaultCode.INVALID_ACTION, "The arm was sent a number that is not finite.")
        self._command = command
        self._baseline_force = self._filtered_force
        self._elapsed_s = self.peak_force_n = 0.0
        self.is_done = self._has_arrived = False
        if isinstance(command, StepCommand):
            current_state, action = np.array([[*self.limiter.position[:4], 0], [*command.action, 0]])
            force_limit_n = self._config.limits.clamp_force_limit(command.force_limit_n)
            if not self._admittance or self._admittance.force_limit_n != force_limit_n:
                self._admittance = AdmittanceController(self._config, self.limiter, force_limit_n)
            self._admittance.begin_step(
                compliance.compute_target(current_state[None], action[None], command.pitch_range_rad)[
                    0
                ].tolist()
            )
        else:
            self._admittance = None
        if isinstance(command, HoldCommand) and command.should_zero_force:
            self._arm_io.begin_zeroing()
        return None

    def check_force_limits(self) -> Fault | None:
        """Return any exceeded limit as a fault. The force and torque limits use the unfiltered reading."""
        limits = self._config.limits
        tip_wrench = self._arm_io.tip_wrench
        force_n = self._arm_io.force_n
        self.peak_force_n = max(self.peak_force_n, force_n)
        admittance = self._admittance
        trip_force_n = limits.compute_trip_force(admittance.force_limit_n) if admittance else limits.force_n
        if force_n > max(trip_force_n, self._retreat_force_limit_n):
            return Fault(
                FaultCode.OVER_FORCE,
                f"The wrist read {force_n:.0f} N, over the limit of {trip_force_n:g} N.",
            )
        self._retreat_force_limit_n = min(self._retreat_force_limit_n, force_n + _RETREAT_FORCE_MARGIN_N)
        if (torque_nm := hypot(*tip_wrench[3:])) > limits.torque_nm:
            return Fault(
                FaultCode.OVER_FORCE, f"The wrist read {torque_nm:.1f} N m, over {limits.torque_nm:g} N m."
            )
        self._filtered_force = [
            old + self._filter_gain * (new - old)
            for old, new in zip(self._filtered_force, tip_wrench, strict=False)
        ]
        if isinstance(self._command, MoveCommand) and not self._has_arrived:
            contact_force_n = dist(self._filtered_force, self._baseline_force)
            if self._command.stop_on_contact:
                self._has_arrived = contact_force_n > limits.touch_n * _TOUCHDOWN_FRACTION
            elif contact_force_n > limits.touch_n:
                return Fault(
                    FaultCode.COLLISION,
                    f"The gripper collided: {contact_force_n:.0f} N, limit {limits.touch_n:g} N.",
                )
        return None

    def advance_cycle(self) -> None:
        command = self._command
        limiter = self.limiter
        self._elapsed_s += self._config.arm.cycle_s
        if isinstance(command, StepCommand) and self._admittance:
            limiter.advance_cycle(self._admittance.compute_velocity(self._arm_io.tip_wrench))
            self.is_done = (
                self._admittance.is_done
                if command.duration_s is None
                else self._elapsed_s >= command.duration_s
            )
        elif isinstance(command, MoveCommand):
            self._has_arrived |= dist(command.goal, limiter.position) < _ARRIVAL_TOLERANCE
            speed_fraction = _TOUCHDOWN_FRACTION if command.stop_on_contact else 1.0
            limiter.advance_cycle(
                ZERO_VELOCITY
                if self._has_arrived
                else limiter.compute_velocity_toward(command.goal, speed_fraction)
            )
            self.is_done = self._has_arrived and limiter.is_at_rest
        elif isinstance(command, HoldCommand):
            limiter.advance_cycle(ZERO_VELOCITY)
            self.is_done = limiter.is_at_rest and self._elapsed_s >= command.duration_s
            if self.is_done:
                self._arm_io.end_zeroing()
                self._filtered_force = (
                    self._arm_io.tip_wrench[:3] if command.should_zero_force else self._filtered_force
                )
