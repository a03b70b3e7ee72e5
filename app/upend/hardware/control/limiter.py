"""The workspace, speed and acceleration limits. Every target that the arm is sent comes from here."""

from collections.abc import Sequence
from math import degrees, dist, hypot, radians

from upend.hardware.config_sections import LimitsConfig
from upend.hardware.faults import Fault, FaultCode

ZERO_VELOCITY = (0.0,) * 6
_WORKSPACE_TOLERANCE_M = 0.005
_MAX_ROLL_OR_YAW_DEG = 45
_MIN_PITCH_DEG = -50
_MAX_PITCH_DEG = 95


def check_start_configuration(limits: LimitsConfig, configuration: Sequence[float]) -> Fault | None:
    """Reject a start outside the known workspace, or one that needs a turn that could wind up cables."""
    x, y, z = configuration[:3]
    pitch, roll, yaw = map(degrees, configuration[3:])
    if not limits.is_in_workspace((x, y, z), _WORKSPACE_TOLERANCE_M):
        detail = f"The fingertips are at ({x:.3f}, {y:.3f}, {z:.3f}) m. Jog them into the workspace."
    elif max(abs(roll), abs(yaw)) > _MAX_ROLL_OR_YAW_DEG or not _MIN_PITCH_DEG <= pitch <= _MAX_PITCH_DEG:
        angles = f"{pitch:.0f}, {roll:.0f} and {yaw:.0f} degrees"
        detail = f"The gripper's pitch, roll and yaw are {angles}. Jog them near 45, 0 and 0."
    else:
        return None
    return Fault(FaultCode.OUTSIDE_WORKSPACE, detail)


def _limit_velocity(
    current_velocity: Sequence[float], desired_velocity: Sequence[float], max_speed: float, max_change: float
) -> list[float]:
    """Return the velocity nearest `desired_velocity` within `max_speed` and `max_change`."""
    if (desired_speed := hypot(*desired_velocity)) > max_speed:
        desired_velocity = [value * max_speed / desired_speed for value in desired_velocity]
    if (required_change := dist(current_velocity, desired_velocity)) <= max_change:
        return list(desired_velocity)
    return [
        current + (desired - current) * max_change / required_change
        for current, desired in zip(current_velocity, desired_velocity, strict=True)
    ]


class MotionLimiter:
    """A commanded configuration and its velocity, in plain floats, which are quicker than small arrays."""

    def __init__(self, limits: LimitsConfig, cycle_s: float, position: Sequence[float]) -> None:
        self.position = list(position)
        self.velocity = list(ZERO_VELOCITY)
        self.max_speed_m_s = limits.speed_m_s
        self.max_angular_speed_rad_s = radians(limits.turn_deg_s)
        self._cycle_s = cycle_s
        self._max_acceleration_m_s2 = limits.acceleration_m_s2
        self._max_angular_acceleration_rad_s2 = radians(limits.turn_acceleration_deg_s2)
        # A start just outside the box may come in, but go no further out.
        self._min_position_m = list(map(min, limits.workspace_min_m, position[:3], strict=True))
        self._max_position_m = list(map(max, limits.workspace_max_m, position[:3], strict=True))
        ramp_time_s = max(
            self.max_speed_m_s / self._max_acceleration_m_s2,
            self.max_angular_speed_rad_s / self._max_angular_acceleration_rad_s2,
        )
        self._approach_time_s = 1.5 * ramp_time_s + 2 * cycle_s
        """Approaching a point at a speed of distance / this time stays within the acceleration limit."""

    @property
    def is_at_rest(self) -> bool:
        return not any(self.velocity)

    def compute_velocity_toward(self, goal: Sequence[float], speed_fraction: float = 1.0) -> list[float]:
        """Return the velocity of a straight line to `goal`, at `speed_fraction` of the speed limit."""
        displacement = [target - current for target, current in zip(goal, self.position, strict=True)]
        duration_s = max(
            hypot(*displacement[:3]) / (self.max_speed_m_s * speed_fraction),
            hypot(*displacement[3:]) / self.max_angular_speed_rad_s,
            self._approach_time_s,
        )
        return [component / duration_s for component in displacement]

    def advance_cycle(self, desired_velocity: Sequence[float]) -> None:
        """Move one cycle, at a velocity as near to `desired_velocity` as the limits allow."""
        cycle_s = self._cycle_s
        max_change = self._max_acceleration_m_s2 * self._cycle_s
        bounds = list(zip(self._min_position_m, self.position[:3], self._max_position_m, strict=True))
        bounded_velocity = [
            min(
                max(speed, (low - coordinate) / self._approach_time_s),
                (high - coordinate) / self._approach_time_s,
            )
            for speed, (low, coordinate, high) in zip(desired_velocity[:3], bounds, strict=True)
        ]
        linear_velocity = _limit_velocity(self.velocity[:3], bounded_velocity, self.max_speed_m_s, max_change)
        # A velocity is taken only if braking from it would end inside the box. The last one passed that test.
        braking_horizon_s = hypot(*linear_velocity) / (2 * self._max_acceleration_m_s2) + cycle_s
        if not all(
            low <= coordinate + v * braking_horizon_s <= high
            for v, (low, coordinate, high) in zip(linear_velocity, bounds, strict=True)
        ):
            linear_velocity = _limit_velocity(
                self.velocity[:3], ZERO_VELOCITY[:3], self.max_speed_m_s, max_change
            )
        self.velocity = linear_velocity + _limit_velocity(
            self.velocity[3:],
            desired_velocity[3:],
            self.max_angular_speed_rad_s,
            self._max_angular_acceleration_rad_s2 * cycle_s,
        )
        self.position = [
            coordinate + v * cycle_s for coordinate, v in zip(self.position, self.velocity, strict=True)
        ]
