"""A gripper's drive: fingers that run to a width at a speed, unless something stops them."""

from upend.emulator.plant import EmulatedPlant
from upend.task.compliance import FINGER_GAINS

_ARRIVAL_TOLERANCE_M = 0.0003
_STALL_SPEED_M_S = 0.003
_STALL_TIMEOUT_S = 0.04


class GripperDrive:
    def __init__(self, plant: EmulatedPlant) -> None:
        self.plant = plant
        self.is_moving = self.is_blocked = False
        self._target_width_m = self._setpoint_m = self._last_width_m = plant.finger_width_m
        self._speed_m_s = self._stalled_duration_s = 0.0

    def move_fingers(self, target_width_m: float, speed_m_s: float) -> None:
        self._target_width_m = target_width_m
        self._speed_m_s = speed_m_s
        self._stalled_duration_s = 0.0
        self._setpoint_m = self._last_width_m = self.plant.finger_width_m
        self.is_moving, self.is_blocked = True, False

    def stop_fingers(self) -> None:
        self.is_moving = False
        self.plant.data.ctrl[4] = self.plant.finger_width_m

    def apply_grip_force(self) -> None:
        """Close with the full grip force."""
        self.is_moving = False
        self.plant.data.ctrl[4] = -self.plant.grip_force_n / FINGER_GAINS.stiffness

    def advance_cycle(self) -> None:
        if not self.is_moving:
            return
        plant, width_m = self.plant, self.plant.finger_width_m
        max_step_m = self._speed_m_s * plant.cycle_s
        self._setpoint_m += min(max(self._target_width_m - self._setpoint_m, -max_step_m), max_step_m)
        plant.data.ctrl[4] = self._setpoint_m
        is_stalled = abs(width_m - self._last_width_m) < _STALL_SPEED_M_S * plant.cycle_s
        self._last_width_m = width_m
        self._stalled_duration_s = (self._stalled_duration_s + plant.cycle_s) * is_stalled
        has_arrived = (
            self._setpoint_m == self._target_width_m
            and abs(width_m - self._target_width_m) < _ARRIVAL_TOLERANCE_M
        )
        self.is_blocked = not has_arrived and self._stalled_duration_s > _STALL_TIMEOUT_S
        self.is_moving = not (has_arrived or self.is_blocked)
