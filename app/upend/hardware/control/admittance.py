"""The task's compliance law, on an arm that follows positions.

The law runs on a clock of its own, slower than the arm's by as much as the speed limit needs. A step is
0.1 s on that clock, so an action moves the gripper as far, and presses as hard, as it does in simulation.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import exp, hypot

from upend.hardware.config import CellConfig
from upend.hardware.control.limiter import MotionLimiter
from upend.task import compliance
from upend.task.limits import NOMINAL_FORCE_N, Limits

_OVERRUN_RATE_FRACTION = 0.25
"""The clock's rate once a step is over, so that a late action makes the step little longer."""
_FORCE_FILTER_TIME_S = 0.005
_MAX_RATE_CHANGE_FRACTION = 0.1
_MAX_TORQUE_FRACTION = 0.5
"""The fraction of `limits.torque_nm` up to which a raised force limit raises the commanded torque."""
_MAX_DAMPING_PER_CYCLE = 1.1
"""The bound on damping * timestep / mass. Explicit integration diverges at 2."""


def _compute_axis_gains(config: CellConfig, force_limit_n: float) -> list[compliance.AxisGains]:
    """Return the gains of x, y, z and pitch under `force_limit_n`."""
    gain_scale = Limits(force_n=force_limit_n).gain_scale
    linear_gains = compliance.compute_linear_gains(
        config.compliance.stiffness_n_per_m * gain_scale, gain_scale
    )
    pitch_gains = compliance.PITCH_GAINS.scale_forces(gain_scale)
    max_torque_nm = max(compliance.PITCH_GAINS.max_force, _MAX_TORQUE_FRACTION * config.limits.torque_nm)
    pitch_gains = replace(pitch_gains, max_force=min(pitch_gains.max_force, max_torque_nm))
    max_timestep_s = config.arm.cycle_s / config.compliance.pace
    return [
        replace(gains, mass=max(gains.mass, gains.damping * max_timestep_s / _MAX_DAMPING_PER_CYCLE))
        for gains in (linear_gains, linear_gains, linear_gains, pitch_gains)
    ]


class AdmittanceController:
    def __init__(
        self, config: CellConfig, limiter: MotionLimiter, force_limit_n: float = NOMINAL_FORCE_N
    ) -> None:
        self.force_limit_n = force_limit_n
        self._limiter = limiter
        self._cycle_s = config.arm.cycle_s
        self._lead_s = config.compliance.lead_s
        self._axis_gains = _compute_axis_gains(config, force_limit_n)
        self._max_clock_rate = min(
            1 / config.compliance.pace, limiter.max_speed_m_s / self._axis_gains[0].max_speed
        )
        self._filter_gain = 1 - exp(-self._cycle_s / _FORCE_FILTER_TIME_S)
        self._clock_rate = self._max_clock_rate
        self._remaining_step_s = 0.0
        self._target: Sequence[float] = limiter.position
        self._filtered_load: Sequence[float] | None = None

    @property
    def is_done(self) -> bool:
        return self._remaining_step_s <= 0

    def begin_step(self, target: Sequence[float]) -> None:
        self._target = target
        self._remaining_step_s = compliance.STEP_DURATION_S

    def compute_velocity(self, tip_wrench: Sequence[float]) -> list[float]:
        """Return the (6,) velocity for the next cycle, given the wrench on the fingertips."""
        limiter = self._limiter
        timestep_s = self._clock_rate * self._cycle_s
        measured_load = (*tip_wrench[:3], tip_wrench[4])
        previous_load = self._filtered_load or measured_load
        self._filtered_load = [
            old + self._filter_gain * (new - old)
            for old, new in zip(previous_load, measured_load, strict=True)
        ]
        speeds = []
        for gains, target, position, speed, load, previous in zip(
            self._axis_gains,
            self._target,
            limiter.position,
            limiter.velocity,
            self._filtered_load,
            previous_load,
            strict=False,
        ):
            speed /= self._clock_rate
            max_spring_force = gains.damping * gains.max_speed
            spring_force = min(
                max(gains.stiffness * (target - position), -max_spring_force), max_spring_force
            )
            drive_force = min(max(spring_force - gains.damping * speed, -gains.max_force), gains.max_force)
            # A delayed force makes the arm bounce on a stiff surface. Extrapolating it adds damping.
            predicted_load = load + self._lead_s * (load - previous) / self._cycle_s
            speeds.append(speed + (drive_force + predicted_load) / gains.mass * timestep_s)
        self._remaining_step_s -= timestep_s
        slowdown = max(
            hypot(*speeds[:3]) / limiter.max_speed_m_s,
            abs(speeds[3]) / limiter.max_angular_speed_rad_s,
            1 / self._max_clock_rate,
        )
        allowed_rate = (
            min(1 / slowdown, self._max_clock_rate * _OVERRUN_RATE_FRACTION) if self.is_done else 1 / slowdown
        )
        self._clock_rate = self._limit_rate_change(allowed_rate)
        return [speed * self._clock_rate for speed in speeds] + [0.0, 0.0]

    def _limit_rate_change(self, rate: float) -> float:
        """Limit the slew of the clock rate. A jump would need excess acceleration and distort the law."""
        max_change = _MAX_RATE_CHANGE_FRACTION * self._max_clock_rate
        return min(max(rate, self._clock_rate - max_change), self._clock_rate + max_change)
